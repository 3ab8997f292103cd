package politeredis

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

const (
	// maxBatches is how many round trips one host may have under way. With
	// several, a lease seldom waits for another's to end.
	maxBatches = 4

	// maxBatchSize keeps one pipeline from holding Redis for more than some
	// tens of milliseconds.
	maxBatchSize = 128
)

// A sender runs the script, in pipelines when there is more to run than a few
// connections carry. Hosts are kept apart, or a Cluster node that hangs would
// hold up the hosts of the others.
type sender struct {
	client redis.UniversalClient
	script *redis.Script
	cached atomic.Bool // Redis has had the script's text

	mu     sync.Mutex
	queues map[string]*queue // by hash tag, while in use
}

// A queue is one host's runs that have yet to be sent.
type queue struct {
	runs    []*run
	workers int
}

type run struct {
	ctx  context.Context
	keys []string
	arg  []byte

	done   chan struct{}
	result *redis.Cmd
}

func newSender(client redis.UniversalClient, source string) *sender {
	return &sender{client: client, script: redis.NewScript(source), queues: map[string]*queue{}}
}

// run returns the script's reply. If ctx ends before the script is sent, it never is.
func (s *sender) run(ctx context.Context, tag string, keys []string, arg []byte) (string, error) {
	r := &run{ctx: ctx, keys: keys, arg: arg, done: make(chan struct{})}
	s.enqueue(tag, r)
	select {
	case <-r.done:
		return r.result.Text()
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

func (r *run) abandoned() bool { return r.ctx.Err() != nil }

func (s *sender) enqueue(tag string, r *run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.queues[tag]
	if q == nil {
		q = new(queue)
		s.queues[tag] = q
	}
	q.runs = append(q.runs, r)
	if q.workers < maxBatches {
		q.workers++
		go s.work(tag, q)
	}
}

// take returns the next batch. If there is none, the worker has retired.
func (s *sender) take(tag string, q *queue) []*run {
	s.mu.Lock()
	defer s.mu.Unlock()
	var batch []*run
	for len(q.runs) > 0 && len(batch) < maxBatchSize {
		if r := q.runs[0]; !r.abandoned() {
			batch = append(batch, r)
		}
		q.runs = q.runs[1:]
	}
	if batch == nil {
		q.workers--
	}
	if q.workers == 0 {
		delete(s.queues, tag)
	}
	return batch
}

// work sends batches until the queue is empty. It moves on from one that all its
// callers have given up, since go-redis may sit on a dead connection for seconds.
func (s *sender) work(tag string, q *queue) {
	for batch := s.take(tag, q); batch != nil; batch = s.take(tag, q) {
		ctx, cancel := context.WithCancel(context.WithoutCancel(batch[0].ctx))
		go s.send(ctx, batch)
		for _, r := range batch {
			select {
			case <-r.done:
			case <-r.ctx.Done():
			}
		}
		cancel()
	}
}

func (s *sender) send(ctx context.Context, batch []*run) {
	s.eval(ctx, batch, s.cached.Load())
	missed := slices.DeleteFunc(slices.Clone(batch), func(r *run) bool {
		return !redis.HasErrorPrefix(r.result.Err(), "NOSCRIPT")
	})
	if len(missed) > 0 {
		s.eval(ctx, missed, false)
	}
	if batch[0].result.Err() == nil {
		s.cached.Store(true)
	}
	for _, r := range batch {
		close(r.done)
	}
}

// eval makes one round trip. Unless the script is cached, the first run brings its text.
func (s *sender) eval(ctx context.Context, batch []*run, cached bool) {
	issue := func(to redis.Scripter) {
		for i, r := range batch {
			if i == 0 && !cached {
				r.result = s.script.Eval(ctx, to, r.keys, r.arg)
			} else {
				r.result = s.script.EvalSha(ctx, to, r.keys, r.arg)
			}
		}
	}
	if len(batch) == 1 {
		issue(s.client) // pipelines have connections of their own, which may be yet to open
		return
	}
	pipe := s.client.Pipeline()
	issue(pipe)
	_, _ = pipe.Exec(ctx) // each result has its own error
}
