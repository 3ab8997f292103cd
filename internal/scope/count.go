package scope

import (
	"cmp"
	"maps"
	"math"
	"slices"
)

// A contrast is how a call differs from those that were refused. The zero value is
// for one that is like them.
type contrast struct {
	by      difference
	feature featureSet // the first in which it differs; only byCaller and byID have one
}

// A difference is what sets a call apart.
type difference int8

const (
	byCaller difference = iota + 1
	byID                // or by a name that is as rare
	byRoute
	byBoth // which shows nothing of either
)

// contrastOf returns that of k, which has other values in the features unlike.
func contrastOf(k *Kind, unlike, rare featureSet) contrast {
	switch first := unlike & -unlike; {
	case unlike == 0:
		return contrast{}
	case sidesOf(unlike) == allFeatures:
		return contrast{by: byBoth}
	case sidesOf(unlike) == callerFeatures:
		return contrast{byCaller, first}
	case unlike&^k.ids == 0, unlike == first&rare:
		return contrast{byID, first}
	}
	return contrast{by: byRoute}
}

func (c contrast) side() featureSet {
	return [...]featureSet{byCaller: callerFeatures, byID: routeFeatures, byRoute: routeFeatures, byBoth: allFeatures}[c.by]
}

// A count weighs whether refusals keep to the kinds that have been refused, and spare others.
type count struct {
	like    int // calls admitted since the last refusal
	repeats int // refusals since one of a new kind
	unlike  map[contrast]tally
}

// A tally is of the calls with one contrast, since any on its side was refused.
type tally struct {
	unheld int // admitted after a refusal, with no group to hold them
	lately int // admitted since the last refusal

	// Under one limit a refusal could have met any call since the last. So one that
	// meets the same kinds again is the more surprising, the more others there were.
	surprise float64 // in nats
}

func (c *count) admitted(of contrast, unheld bool) {
	if of == (contrast{}) {
		c.like++
		return
	}
	if c.unlike == nil {
		c.unlike = make(map[contrast]tally)
	}
	t := c.unlike[of]
	if t.lately++; unheld {
		t.unheld++
	}
	c.unlike[of] = t
}

// refused takes in the refusal of a call that has other values in the features unlike.
// It is news unless the call was already out when the last refusal was heard.
func (c *count) refused(unlike featureSet, news bool) {
	if c.repeats++; unlike != 0 {
		c.repeats = 0
	}
	for of, t := range c.unlike {
		switch {
		case of.side()&unlike != 0:
			delete(c.unlike, of)
		case news:
			c.unlike[of] = tally{t.unheld, 0, t.surprise + math.Log1p(float64(t.lately)/float64(c.like+1))}
		}
	}
	if news {
		c.like = 0
	}
}

// sparesCallers reports whether other callers have been admitted.
func (c *count) sparesCallers() bool {
	for of := range c.unlike {
		if of.side()&callerFeatures != 0 {
			return true
		}
	}
	return false
}

// contrasts returns those of the spared calls, callers first.
func (c *count) contrasts() []contrast {
	return slices.SortedFunc(maps.Keys(c.unlike), func(a, b contrast) int {
		return cmp.Or(cmp.Compare(a.by, b.by), cmp.Compare(a.feature, b.feature))
	})
}
