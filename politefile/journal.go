package politefile

// This file reads and writes the file: changes are appended, and once much of it
// is out of date it is replaced. Every read checks all of it, so that damage is
// found before anything is written. A database that maps its pages would not.

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"
)

const (
	// minAppended is how much may be appended to the smallest file before it is replaced.
	minAppended = 64 << 10

	// frameEntries keeps the frames of a file that is written whole small, and with
	// them a reader's memory.
	frameEntries = 256

	readBuffer = 64 << 10
)

// A journal is the state of the file when it was read. It holds while the lock does.
type journal struct {
	header
	path   string
	sync   func(*os.File) error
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

	r := bufio.NewReaderSize(f, int(min(j.size, readBuffer)))
	start, err := r.Peek(int(min(j.size, headerSize)))
	if err != nil {
		return err
	}
	j.header, err = decodeHeader(start)
	if err != nil {
		return err
	}
	if _, err := r.Discard(headerSize); err != nil {
		return err
	}

	var frame []byte
	for j.end = headerSize; j.end < max(j.size, j.committed); j.end += int64(len(frame)) {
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

// commit writes changes to the disk: all of them or none.
func (j *journal) commit(changes []entry, now time.Duration) error {
	if j.size == 0 {
		return j.replace(changes, now)
	}
	overgrown := j.end-j.compacted > minAppended+j.compacted/4
	mostlyLapsed := j.lapsed > j.end/2
	// A disk that has no room for a second copy may have some for a frame.
	if (overgrown || mostlyLapsed) && j.replace(changes, now) == nil {
		return nil
	}
	return j.append(changes)
}

func (j *journal) append(changes []entry) (err error) {
	f, err := os.OpenFile(j.path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	if j.size > j.end {
		if err := f.Truncate(j.end); err != nil {
			return err
		}
	}
	frame := appendFrame(nil, changes)
	if _, err := f.WriteAt(frame, j.end); err != nil {
		return err
	}
	if err := j.sync(f); err != nil {
		return err
	}
	// The header must not reach the disk before the frame does. It need not reach
	// it at all, since a reader takes every frame that is whole.
	_, err = f.WriteAt(header{j.compacted, j.end + int64(len(frame))}.encode(), 0)
	return err
}

// replace writes a new file with only the current entries, and renames it into place.
func (j *journal) replace(changes []entry, now time.Duration) error {
	_, entries, err := readJournal(j.path, now, func(key) bool { return true })
	if err != nil {
		return err
	}
	for _, e := range changes {
		entries[e.key] = e
	}
	data := make([]byte, headerSize, headerSize+j.end)
	for some := range slices.Chunk(slices.Collect(maps.Values(entries)), frameEntries) {
		data = appendFrame(data, some)
	}
	size := int64(len(data))
	copy(data, header{size, size}.encode())

	// The name is fixed, so that writers that are killed leave one file between them.
	temporary := j.path + ".tmp"
	_ = os.Remove(temporary) // a new file is sure to be private
	if err := j.writeSynced(temporary, data); err != nil {
		_ = os.Remove(temporary) // to free its space
		return err
	}
	if err := os.Rename(temporary, j.path); err != nil {
		return err
	}
	syncDirectory(filepath.Dir(j.path))
	return nil
}

func (j *journal) writeSynced(path string, data []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, j.sync(f), f.Close())
}

// syncDirectory makes a rename outlast a power cut, where the system has a way to.
// Windows has none.
func syncDirectory(path string) {
	if dir, err := os.Open(path); err == nil {
		_ = dir.Sync()
		_ = dir.Close()
	}
}
