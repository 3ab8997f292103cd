package replay

import (
	"hash/crc32"
	"io"
	"sync"
)

// A middleware that replaces a request's body, to compress or redact it, often
// leaves the GetBody that [net/http.NewRequest] made for the original. A plain
// client seldom calls that, but every retry would send the wrong bytes. So such a
// call is sent only once.

// A witness is the caller's body, and remembers what was read of it.
type witness struct {
	io.ReadCloser
	length  int64 // as declared; 0 or less: unknown
	getBody func() (io.ReadCloser, error)

	mu   sync.Mutex
	read checksum
}

func (w *witness) Read(p []byte) (int, error) {
	n, err := w.ReadCloser.Read(p)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.read.add(p[:n])
	return n, err
}

// reopen calls GetBody, and fails if that gives other bytes from memory. Any other
// reader is the user's own work, and may differ by design, as by a fresh nonce.
func (w *witness) reopen() (io.ReadCloser, error) {
	body, err := w.getBody()
	if err != nil {
		return nil, err
	}
	var m memory
	if inMemory := isEmpty(body) || m.capture(unwrap(body)); inMemory && !w.agreesWith(&m) {
		return nil, errChanged
	}
	return body, nil
}

func (w *witness) agreesWith(m *memory) bool {
	w.mu.Lock()
	read := w.read
	w.mu.Unlock()
	if w.length > 0 && w.length != int64(m.len()) {
		return false
	}
	sum := crc32.NewIEEE()
	_, err := io.CopyN(sum, m.open(), read.n)
	return err == nil && sum.Sum32() == read.crc
}
