package politeredis

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/polite/polite"
)

// A reply is a Lease as the script writes it. Times are microseconds.
type reply struct {
	Untimely bool `json:"untimely"` // the script did nothing, and only Now is set

	Calls    int                    `json:"calls,string"`
	Now      int64                  `json:"now,string"`
	Wait     int64                  `json:"wait,string"`
	Gap      time.Duration          `json:"gap,string"` // in nanoseconds
	Valid    int64                  `json:"valid,string"`
	Paused   bool                   `json:"paused"`
	Reason   polite.Reason          `json:"reason"`
	Members  []int                  `json:"members"`
	Spent    [][]int                `json:"spent"`
	Paces    []float64              `json:"paces"`
	Searches []search               `json:"searches"`
	Holds    map[string]json.Number `json:"holds"`
}

func parseReply(text string) (reply, error) {
	var r reply
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		return reply{}, fmt.Errorf("the script's reply: %w", err)
	}
	return r, nil
}

func (r reply) lease() (polite.Lease, error) {
	lease := polite.Lease{
		Calls:   r.Calls,
		Wait:    time.Duration(r.Wait) * time.Microsecond,
		Gap:     r.Gap,
		Valid:   time.Duration(r.Valid) * time.Microsecond,
		Paused:  r.Paused,
		Reason:  r.Reason,
		Members: r.Members,
		Spent:   r.Spent,
		Paces:   r.Paces,
		Stamp:   r.Now,
	}
	for _, s := range r.Searches {
		age := time.Duration(s.Age) * time.Microsecond
		lease.Searches = append(lease.Searches, polite.SharedSearch{Version: s.Version, Text: s.Text, Age: age, Sent: s.Sent, Refused: s.Refused})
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
