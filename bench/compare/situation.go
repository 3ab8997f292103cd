package compare

import "time"

// A situation is one API, and the streams of calls that are made to it. No client
// is told anything of the API.
type situation struct {
	name    string
	server  server
	streams []stream
	clients int // transports that take the calls in turn, and share only the API; 0: one
}

// A stream is a job if it has workers, and otherwise a service.
type stream struct {
	request  string // "METHOD /path" and perhaps a body; each {id} is a new number
	token    string
	tenants  int           // how many tokens take turns, if more than one
	deadline time.Duration // of each call; a job may have none

	calls, workers int

	perSecond float64
	lasts     time.Duration
}

const getItem = "GET /items/{id}"

func (s stream) isJob() bool { return s.workers > 0 }
