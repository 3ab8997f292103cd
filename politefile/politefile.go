// Package politefile keeps the quotas of a [polite.Transport] in a local file, so
// that the processes of one machine, at once or one after another, behave as one
// polite client. It suits command-line tools and cron jobs, which would otherwise
// forget what they had spent, and the pauses they were given, at every exit.
//
// It needs no server and no cgo. A call is counted on disk before it is sent, so
// a process may be killed at any moment: the system releases its lock, and calls
// that were counted but not sent stay spent. While the file cannot be used, as when
// it is read-only or has reached a size limit, calls fail with [polite.ErrStoreDown],
// unless [polite.Config] has FailOpen.
package politefile

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/polite/polite"
)

// checkTimeout is how long New waits for the lock in order to check the file.
const checkTimeout = time.Second

// A Store is a [polite.Store] in a file. It is safe for concurrent use, may serve
// several Transports, and has nothing to close: the file is open only during a lease.
type Store struct {
	path string
	now  func() time.Time
	sync func(*os.File) error

	mu      sync.Mutex
	queue   list.List // of *job
	serving bool      // a goroutine is working through the queue
}

var _ polite.Store = (*Store)(nil)

// New returns a Store in the file at path, which belongs on a local disk. A
// leading "~/" stands for the user's home directory. The file and its directory
// are made if need be, for their owner alone, and so are two locks beside it
// whose names begin with its own. A file that exists keeps its owner and mode.
//
// If the file is damaged, holds something else or is from a newer release, New
// and Lease return an error and leave it as it is. An empty file is a new store.
// If another process keeps the lock for a second, New succeeds without checking it.
func New(path string) (*Store, error) {
	resolved, err := resolve(path)
	if err != nil {
		return nil, fmt.Errorf("politefile: %w", err)
	}
	s := &Store{path: resolved, now: time.Now, sync: (*os.File).Sync}

	// A process that is stopped with the lock must not keep this one from starting.
	ctx, cancel := context.WithTimeout(context.Background(), checkTimeout)
	defer cancel()
	if _, err := s.submit(ctx, &request{}); err != nil && !errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("politefile: %w", err)
	}
	return s, nil
}

// resolve returns the one name under which every process locks the file.
func resolve(path string) (string, error) {
	if strings.TrimSpace(path) == "" {
		return "", errors.New("the path is empty")
	}
	if os.IsPathSeparator(path[len(path)-1]) {
		return "", fmt.Errorf("%s names a directory, not a file", path)
	}
	if rest, ok := strings.CutPrefix(filepath.ToSlash(path), "~/"); ok {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("%s: %w", path, err)
		}
		path = filepath.Join(home, rest)
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return path, nil
	}
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	if !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is not a regular file", path)
	}
	return filepath.EvalSymlinks(path)
}

// Lease implements [polite.Store]. Leases that are asked for together share one
// write to the disk.
func (s *Store) Lease(ctx context.Context, req polite.LeaseRequest) (polite.Lease, error) {
	r, err := newRequest(req)
	if err != nil {
		return polite.Lease{}, fmt.Errorf("politefile: %w", err)
	}
	lease, err := s.submit(ctx, r)
	if err != nil {
		return polite.Lease{}, fmt.Errorf("politefile: %w", err)
	}
	return lease, nil
}

// Timeout returns the default for [polite.Config.StoreTimeout]. It is long, since
// a file that is slow to answer is nearly always on a busy machine.
func (*Store) Timeout() time.Duration { return 5 * time.Second }

// FailClosed reports that calls fail while the file does. Otherwise each run of a
// program would get the whole quota again.
func (*Store) FailClosed() bool { return true }
