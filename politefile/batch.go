package politefile

// This file takes a process's requests to the file, many at a time.

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/gofrs/flock"

	"github.com/polite/polite"
)

// maxBatch keeps answers coming during a burst, and lets other processes in.
const maxBatch = 1024

// A job is a request and, once done is closed, its outcome.
type job struct {
	*request
	asked time.Time
	done  chan struct{}
	lease polite.Lease
	err   error
}

// submit has the work done by another goroutine, since neither the wait for a
// lock nor a write can be called off.
func (s *Store) submit(ctx context.Context, r *request) (polite.Lease, error) {
	if err := ctx.Err(); err != nil {
		return polite.Lease{}, err
	}
	j := &job{request: r, asked: s.now(), done: make(chan struct{})}
	s.mu.Lock()
	place := s.queue.PushBack(j)
	if !s.serving {
		s.serving = true
		go s.serve()
	}
	s.mu.Unlock()

	select {
	case <-j.done:
		return j.lease, j.err
	case <-ctx.Done():
		s.mu.Lock()
		defer s.mu.Unlock()
		s.queue.Remove(place)
		return polite.Lease{}, fmt.Errorf("waiting for %s: %w", s.path, ctx.Err())
	}
}

// serve runs batches until the queue is empty.
func (s *Store) serve() {
	for more := true; more; {
		s.runBatch()
		s.mu.Lock()
		more = s.queue.Len() > 0
		s.serving = more
		s.mu.Unlock()
	}
}

func (s *Store) runBatch() {
	unlock, err := lockFile(s.path)
	jobs := s.takeBatch() // only now, for those that came during the wait
	if err == nil {
		err = s.transact(jobs)
		_ = unlock() // the leases stand either way
	}
	for _, j := range jobs {
		if err != nil && !j.standsUnsaved() {
			j.err = err
		}
		close(j.done)
	}
}

// standsUnsaved reports whether j has an answer that holds though it could not be
// written. So a spent quota or a pause stays in force on a full disk.
func (j *job) standsUnsaved() bool {
	denied := j.calls > 0 && j.lease.Calls == 0 && j.lease.Wait > 0
	return denied && !j.hasNews()
}

func (s *Store) takeBatch() []*job {
	s.mu.Lock()
	defer s.mu.Unlock()
	jobs := make([]*job, min(s.queue.Len(), maxBatch))
	for i := range jobs {
		jobs[i] = s.queue.Remove(s.queue.Front()).(*job)
	}
	return jobs
}

// lockFile waits for the lock of the store at path. The system releases it if the
// process dies. It is on a file of its own, since on Windows a lock bars reading.
func lockFile(path string) (unlock func() error, err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	// The system keeps no line, so a busy process could take the lock back before
	// one that waits had woken. That one holds a second lock, which bars the way.
	next := flock.New(path + ".next")
	if err := next.Lock(); err != nil {
		return nil, fmt.Errorf("locking %s: %w", path, err)
	}
	defer next.Unlock() //nolint:errcheck // it guards no data
	lock := flock.New(path + ".lock")
	if err := lock.Lock(); err != nil {
		return nil, fmt.Errorf("locking %s: %w", path, err)
	}
	if runtime.GOOS == "windows" {
		return lock.Unlock, nil
	}
	// A file that is mounted or linked elsewhere has other locks beside it there.
	self := flock.New(path, flock.SetFlag(os.O_RDONLY))
	if err := self.Lock(); err != nil && !errors.Is(err, os.ErrNotExist) {
		_ = lock.Unlock() // the first error says more
		return nil, fmt.Errorf("locking %s: %w", path, err)
	}
	return func() error { return errors.Join(self.Unlock(), lock.Unlock()) }, nil
}

// transact answers jobs from the file, and saves what they changed. The caller
// has the lock.
func (s *Store) transact(jobs []*job) error {
	clock := s.now()
	now := time.Duration(clock.UnixNano()).Truncate(tick)
	records := map[key]*record{}
	for _, j := range jobs {
		for _, q := range j.quotas {
			records[q.key] = nil
		}
	}
	file, err := loadRecords(s.path, records, now)
	if err != nil {
		return err
	}
	for _, j := range jobs {
		j.delay(clock.Sub(j.asked).Truncate(tick)) // by the wait for the lock
		j.lease = j.answer(records, now)
	}
	return s.saveRecords(file, records, now)
}

// loadRecords fills in those of records that the file has.
func loadRecords(path string, records map[key]*record, now time.Duration) (*journal, error) {
	var firstBytes [256]bool // spares most of a large file's keys the look-up
	for k := range records {
		firstBytes[k[0]] = true
	}
	file, entries, err := readJournal(path, now, func(k key) bool {
		if !firstBytes[k[0]] {
			return false
		}
		_, wanted := records[k]
		return wanted
	})
	if err != nil {
		return nil, err
	}
	for _, e := range entries {
		records[e.key], err = decodeRecord(e.value)
		if err != nil {
			return nil, damaged(path, err)
		}
	}
	return file, nil
}

func (s *Store) saveRecords(file *journal, records map[key]*record, now time.Duration) error {
	var changes []entry
	for k, rec := range records {
		if !rec.changed {
			continue
		}
		value, err := rec.encode()
		if err != nil {
			return err
		}
		changes = append(changes, entry{k, rec.expiry(), value})
	}
	if len(changes) == 0 {
		return nil
	}
	return file.commit(changes, now, s.sync)
}
