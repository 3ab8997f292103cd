package politeredis

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/polite/polite"
)

// A reply is a Lease as the script writes it. Times are microseconds.
type reply struct {
	Calls   int                    `json:"calls,string"`
	Now     int64                  `json:"now,string"`
	Wait    int64                  `json:"wait,string"`
	Gap     time.Duration          `json:"gap,string"` // in nanoseconds
	Valid   int64                  `json:"valid,string"`
	Paused  bool                   `json:"paused"`
	Members []int                  `json:"members"`
	Spent   [][]int                `json:"spent"`
	Paces   []float64              `json:"paces"`
	Holds   map[string]json.Number `json:"holds"`
}

func parseReply(text string) (polite.Lease, error) {
	var r reply
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		return polite.Lease{}, fmt.Errorf("the script's reply: %w", err)
	}
	lease := polite.Lease{
		Calls:   r.Calls,
		Wait:    time.Duration(r.Wait) * time.Microsecond,
		Gap:     r.Gap,
		Valid:   time.Duration(r.Valid) * time.Microsecond,
		Paused:  r.Paused,
		Members: r.Members,
		Spent:   r.Spent,
		Paces:   r.Paces,
		Stamp:   r.Now,
	}
	if r.Calls > 0 {
		lease.Booking = r.Now + r.Wait
	}
	if len(r.Holds) > 0 {
		lease.Holds = make(map[string]time.Duration, len(r.Holds))
	}
	for scope, digits := range r.Holds {
		left, err := digits.Int64()
		if err != nil {
			return polite.Lease{}, fmt.Errorf("the script's reply: %w", err)
		}
		lease.Holds[scope] = time.Duration(left) * time.Microsecond
	}
	return lease, nil
}
