// Package fleettest runs a fleet of real processes against one rate-limited
// server and real Redis servers, all on loopback.
package fleettest

import (
	"bufio"
	"cmp"
	"encoding/json"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/polite/polite/politetest"
)

// Processes is the usual size of a fleet.
const Processes = 8

// A Job is a fleet whose processes all call as fast as they are let.
type Job struct {
	Client  Client
	Server  *politetest.Config // nil: each process answers its own calls at once
	URL     string             // of a server to call instead, whose attempts are not recorded
	Size    int                // 0 means Processes
	Callers int                // goroutines in each process; 0 means 8
	Demand  int                // calls a second that the fleet tries for; 0 for no end
}

// A Run is a Job in progress.
type Run struct {
	t         testing.TB
	began     time.Time
	processes []*process

	mu       sync.Mutex
	attempts []Attempt
}

type process struct {
	cmd    *exec.Cmd
	input  io.WriteCloser
	output *bufio.Reader
	killed bool
}

// An Attempt is one request as the server saw it.
type Attempt struct {
	Process int
	Sent    time.Duration // since the run began
	Refused bool
}

// Start returns once every process has begun to call.
func Start(t testing.TB, job Job) *Run {
	t.Helper()
	r := &Run{t: t, began: time.Now()}
	o := orders{Client: job.Client, URL: job.URL, Callers: cmp.Or(job.Callers, 8)}
	size := cmp.Or(job.Size, Processes)
	if job.Demand > 0 {
		o.Every = time.Second * time.Duration(size*o.Callers) / time.Duration(job.Demand)
	}
	server := httptest.NewUnstartedServer(nil)
	t.Cleanup(server.Close)
	if job.Server != nil {
		o.URL = "http://" + server.Listener.Addr().String()
	}
	self, err := os.Executable()
	require.NoError(t, err)
	for o.Process = range size {
		r.processes = append(r.processes, spawn(t, self, o))
	}
	for _, p := range r.processes {
		_, err := p.output.ReadString('\n')
		require.NoError(t, err, "a process did not start")
	}
	r.began = time.Now()
	if job.Server != nil {
		server.Config.Handler = r.recording(politetest.New(*job.Server))
		server.Start()
	}
	for _, p := range r.processes {
		_, err := io.WriteString(p.input, "go\n")
		require.NoError(t, err)
	}
	return r
}

func spawn(t testing.TB, program string, o orders) *process {
	text, err := json.Marshal(o)
	require.NoError(t, err)
	p := &process{cmd: exec.CommandContext(t.Context(), program)}
	p.cmd.Env = append(os.Environ(), workerEnv+"="+string(text), "GORACE=atexit_sleep_ms=0")
	p.cmd.Stderr = t.Output()
	p.input, err = p.cmd.StdinPipe()
	require.NoError(t, err)
	output, err := p.cmd.StdoutPipe()
	require.NoError(t, err)
	p.output = bufio.NewReader(output)
	require.NoError(t, p.cmd.Start())
	t.Cleanup(func() { _ = p.cmd.Wait() }) // Finish has checked it, unless it was killed
	return p
}

func (r *Run) recording(server http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		reply := httptest.NewRecorder()
		server.ServeHTTP(reply, req)
		process, _ := strconv.Atoi(req.Header.Get(processHeader)) // both are the worker's own
		sent, _ := strconv.ParseInt(req.Header.Get(sentHeader), 10, 64)
		r.mu.Lock()
		r.attempts = append(r.attempts, Attempt{process, time.Unix(0, sent).Sub(r.began), reply.Code != http.StatusOK})
		r.mu.Unlock()
		for name, values := range reply.Header() {
			w.Header()[name] = values
		}
		w.WriteHeader(reply.Code)
	}
}

// Now returns how long the run has lasted.
func (r *Run) Now() time.Duration { return time.Since(r.began) }

// Kill ends a process with SIGKILL.
func (r *Run) Kill(process int) {
	p := r.processes[process]
	p.killed = true
	require.NoError(r.t, p.cmd.Process.Kill())
}

// A Result is a finished Run.
type Result struct {
	Attempts         // all, with those that were still waiting at Stopped
	Tallies  []Tally // of the processes that were not killed
	Stopped  time.Duration
	Ended    time.Duration
}

// Finish lets the run go on for d more, and then the waiting calls end.
func (r *Run) Finish(d time.Duration) Result {
	r.t.Helper()
	time.Sleep(d)
	result := Result{Stopped: r.Now()}
	alive := slices.DeleteFunc(slices.Clone(r.processes), func(p *process) bool { return p.killed })
	for _, p := range alive {
		require.NoError(r.t, p.input.Close())
	}
	for _, p := range alive {
		var tally Tally
		require.NoError(r.t, json.NewDecoder(p.output).Decode(&tally))
		result.Tallies = append(result.Tallies, tally)
	}
	result.Ended = r.Now()
	for _, p := range alive {
		require.NoError(r.t, p.cmd.Wait())
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	result.Attempts = slices.SortedFunc(slices.Values(r.attempts), func(a, b Attempt) int { return cmp.Compare(a.Sent, b.Sent) })
	return result
}

// Total adds up the Tallies.
func (r Result) Total() (total Tally) {
	for _, t := range r.Tallies {
		total = Tally{
			total.Completed + t.Completed, total.Refused + t.Refused, total.Lost + t.Lost,
			cmp.Or(total.FirstLoss, t.FirstLoss), total.Downs + t.Downs, total.Ups + t.Ups,
		}
	}
	return total
}

// Unfairness returns how far the worst process is from an equal share of the
// completed calls, as a part of that share.
func (r Result) Unfairness() (worst float64) {
	equal := float64(r.Total().Completed) / float64(len(r.Tallies))
	for _, t := range r.Tallies {
		worst = max(worst, math.Abs(float64(t.Completed)/equal-1))
	}
	return worst
}

// Attempts are in the order in which they were sent.
type Attempts []Attempt

// Between returns those sent from one time until another.
func (as Attempts) Between(from, to time.Duration) Attempts {
	return slices.DeleteFunc(slices.Clone(as), func(a Attempt) bool { return a.Sent < from || a.Sent >= to })
}

// Admitted counts those that were not refused.
func (as Attempts) Admitted() int {
	return len(slices.DeleteFunc(slices.Clone(as), func(a Attempt) bool { return a.Refused }))
}

// Refusals returns the refusals for each admitted call.
func (as Attempts) Refusals() float64 {
	return float64(len(as)-as.Admitted()) / float64(as.Admitted())
}

// Rate returns the admissions a second from one time until another.
func (as Attempts) Rate(from, to time.Duration) float64 {
	return float64(as.Between(from, to).Admitted()) / (to - from).Seconds()
}

// UsualRate returns the median of Rate over each second from one time until
// another, which a few stalls of the machine do not move.
func (as Attempts) UsualRate(from, to time.Duration) float64 {
	var rates []float64
	for ; from+time.Second <= to; from += time.Second / 10 {
		rates = append(rates, as.Rate(from, from+time.Second))
	}
	slices.Sort(rates)
	return rates[len(rates)/2]
}

// Excess returns the most by which any stretch of the attempts ran ahead of an
// even pace: the smallest token bucket that would have admitted them all.
func (as Attempts) Excess(perSecond float64) int {
	var level, most float64
	var last time.Duration
	for _, a := range as {
		level, last = max(0, level-(a.Sent-last).Seconds()*perSecond)+1, a.Sent
		most = max(most, level)
	}
	return int(math.Ceil(most))
}
