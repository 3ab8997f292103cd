package fleet

// This file is the versions of a quota's shared search. The store keeps a text only if
// its version is above the one that it has, so of two members that change the search at
// once, one wins and the other follows.

import (
	"time"

	"github.com/polite/polite/internal/mono"
)

// turnStep is by how much a version rises at a turn, so that it beats any number of
// rewrites that say nothing new.
const turnStep = 1 << 16

// A Search mirrors polite.SharedSearch.
type Search struct {
	Version       int64
	Text          string
	Age           time.Duration
	Sent, Refused int
}

// nextVersion returns the version for a new text.
func (a *Account) nextVersion(turned bool) int64 {
	if turned {
		return a.told.version - a.told.version%turnStep + turnStep
	}
	return a.told.version + 1
}

// takeSearch returns this member's news of the search.
func (a *Account) takeSearch(b Belief, now mono.Time) Search {
	s := a.learner.TakeSearch(now)
	if s.Text != "" {
		s.Version = a.nextVersion(b.Turned)
		a.told.version = s.Version
	}
	return s
}

// hearSearch returns the store's search s, or nil if this member knows better. It is in
// answer to a request that was made under the version asked.
func (a *Account) hearSearch(s Search, asked int64, now mono.Time) *Search {
	if s.Version <= a.told.version && asked < a.told.version {
		return nil // a later request of ours has a newer text
	}
	if a.learner.Belief(now).Turned && s.Version < a.nextVersion(true) {
		return nil
	}
	a.told.version = s.Version
	return &s
}
