package replay

import (
	"errors"
	"hash/crc32"
	"io"
)

var errChanged = errors.New("polite: the request body has changed since an earlier attempt")

// A seekable is a body that is sent again by seeking back, such as a file. The
// file may change, and a wrapper's Seek may not undo its Read, so a pass fails
// rather than complete with other bytes than an earlier one had. So a file is copied
// to the socket, not sent with sendfile. It is closed when the call is over.
type seekable struct {
	body   io.ReadCloser
	seeker io.Seeker
	origin int64
	seen   checksum // of the longest pass
	ended  bool     // that pass reached the end
}

// A checksum stands for the first n bytes of a body.
type checksum struct {
	n   int64
	crc uint32
}

func (c *checksum) add(p []byte) {
	c.n += int64(len(p))
	c.crc = crc32.Update(c.crc, crc32.IEEETable, p)
}

// seekableOf returns nil for a body that cannot seek, as a pipe's *os.File cannot.
func seekableOf(body io.ReadCloser) *seekable {
	seeker, ok := unwrap(body).(io.Seeker)
	if !ok {
		return nil
	}
	origin, err := seeker.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil
	}
	return &seekable{body: body, seeker: seeker, origin: origin}
}

// reopener returns the provider that makes one pass at a time, and closes the body
// after the last.
func (s *seekable) reopener() *reopener {
	r := newReopener(io.NopCloser(&pass{of: s}), s.rewind)
	r.done = func() { s.body.Close() }
	return r
}

func (s *seekable) rewind() (io.ReadCloser, error) {
	if _, err := s.seeker.Seek(s.origin, io.SeekStart); err != nil {
		return nil, err
	}
	return io.NopCloser(&pass{of: s}), nil
}

// A pass is one reading of a seekable.
type pass struct {
	of   *seekable
	read checksum
}

func (p *pass) Read(b []byte) (int, error) {
	s := p.of
	n, err := s.body.Read(b)
	ended := err == io.EOF

	known := int(max(0, min(int64(n), s.seen.n-p.read.n)))
	p.read.add(b[:known])
	differs := p.read.n == s.seen.n && p.read != s.seen
	shorter := ended && p.read.n < s.seen.n
	longer := s.ended && n > known
	if differs || shorter || longer {
		return 0, errChanged
	}
	p.read.add(b[known:n])
	if p.read.n >= s.seen.n {
		s.seen, s.ended = p.read, s.ended || ended
	}
	return n, err
}
