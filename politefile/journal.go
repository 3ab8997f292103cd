package politefile

// This file reads the file. Every read checks all of it, so that damage is found
// before anything is written. A database that maps its pages would not.

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"
)

const readBuffer = 64 << 10

// A journal is the state of the file when it was read. It holds while the lock does.
type journal struct {
	header
	path   string
	size   int64
	end    int64 // of the last whole frame
	lapsed int64 // bytes in entries that have expired
}

func damaged(path string, why error) error {
	return fmt.Errorf("%s is damaged, or is not a quota file: %w; restore it, or delete it to start afresh", path, why)
}

// readJournal checks the file, and returns the current entries with a wanted key.
func readJournal(path string, now time.Duration, wanted func(key) bool) (*journal, map[key]entry, error) {
	j, entries := &journal{path: path}, map[key]entry{}
	err := j.scan(func(e entry) {
		lapsed := e.expiry <= now
		if lapsed {
			j.lapsed += e.size()
		}
		switch {
		case !wanted(e.key):
		case lapsed:
			delete(entries, e.key)
		default:
			e.value = append(entries[e.key].value[:0], e.value...)
			entries[e.key] = e
		}
	})
	_, unreadable := errors.AsType[*fs.PathError](err)
	_, newer := errors.AsType[versionError](err)
	switch {
	case err == nil, errors.Is(err, fs.ErrNotExist):
		return j, entries, nil
	case unreadable:
		return nil, nil, err
	case newer:
		return nil, nil, fmt.Errorf("%s is from a newer release: %w; upgrade this program, or give it another file", path, err)
	}
	return nil, nil, damaged(path, err)
}

func (j *journal) scan(visit func(entry)) error {
	f, err := os.Open(j.path)
	if err != nil {
		return err
	}
	defer f.Close() //nolint:errcheck // it was only read
	info, err := f.Stat()
	if err != nil {
		return err
	}
	j.size = info.Size()
	if j.size == 0 {
		return nil
	}

	head := make([]byte, min(j.size, headerSize))
	if _, err := io.ReadFull(f, head); err != nil {
		return err
	}
	j.header, err = decodeHeader(head)
	if err != nil {
		return err
	}
	if j.start > j.size {
		return errCutShort
	}

	r := bufio.NewReaderSize(io.NewSectionReader(f, j.start, j.size-j.start), int(min(j.size, readBuffer)))
	var frame []byte
	for j.end = j.start; j.end < max(j.size, j.committed); j.end += int64(len(frame)) {
		frame, err = readFrame(r, frame, j.size-j.end)
		broken := errors.Is(err, errCutShort) || errors.Is(err, errChecksum)
		if broken && j.end >= j.committed {
			return nil // its writer died, and no call went on it
		}
		if err != nil {
			return err
		}
		if err := visitEntries(frame, visit); err != nil {
			return err
		}
	}
	return nil
}
