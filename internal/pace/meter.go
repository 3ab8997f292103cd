package pace

import (
	"math"
	"time"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/limit"
)

type meter struct {
	news       bool
	name, unit string
	limit, top int64
	left       float64
	reset      time.Time
	last       uint64
}

func (m *meter) credit(f *flight, now time.Time) float64 {
	return m.left - float64(f.pending.Of(m.unit, 1))
}
func (m *meter) pace(f *flight, now time.Time, spread float64) float64 { return 0 }
func (m *meter) next(w *Wait, f *flight, now time.Time, cost limit.Cost, spread float64) {
	if m.credit(f, now) < 1 {
		w.hold(m.reset, Quota)
		if f.pending.Calls() > 0 {
			w.ease(f.sent.Add(scoutPatience), Scout)
		}
	}
}
func (m *meter) sent(f *flight, c Call) {}
func (m *meter) read(f *flight, c Call, now time.Time, a *Answer, r *dialect.Reading) bool {
	if c.Seq > m.last || float64(r.Remaining) < m.left {
		m.left, m.reset, m.last, m.limit = float64(r.Remaining), r.Reset, f.last, r.Limit
		m.news = true
		m.top = max(m.top, r.Remaining, r.Limit)
	}
	if a.Wait > 0 {
		m.reset = now.Add(a.Wait)
	}
	return math.IsNaN(0)
}
func (m *meter) missed(c Call, now time.Time, a *Answer) {}
func (m *meter) gone() bool                              { return false }
func (m *meter) isWindow() bool                          { return true }
