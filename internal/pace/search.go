package pace

import (
	"time"
)

type search struct {
	pace float64
	next time.Time
}

func (s *search) sent(f *flight, c Call, slot time.Time) {}
func (s *search) admitted()                              {}
func (s *search) refused()                               {}
func (s *search) nearMiss()                              {}
func (s *search) paused(c Call, learn bool)              {}
func (s *search) recovered(sp spell, c Call)             {}
