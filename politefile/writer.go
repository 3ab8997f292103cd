package politefile

// This file writes the file: changes are appended, and once much of it is out of
// date it is compacted. That is done in place, since a file that was renamed over
// it would lose its owner, mode and links, and could not replace a mounted one.

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"
)

const (
	// minAppended is how much may be appended to the smallest file before it is compacted.
	minAppended = 64 << 10

	// frameEntries keeps the frames of a compacted file small, and with them a reader's memory.
	frameEntries = 256
)

// A writer is a journal whose file is open for writing.
type writer struct {
	*journal
	file *os.File
	sync func(*os.File) error
}

// commit writes changes to the disk: all of them or none.
func (j *journal) commit(changes []entry, now time.Duration, sync func(*os.File) error) (err error) {
	file, err := os.OpenFile(j.path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()

	w := writer{j, file, sync}
	switch {
	case j.size == 0:
		err = w.create()
	case j.needsCompaction():
		if err = w.compact(now); err != nil {
			err = fmt.Errorf("compacting %s: %w", j.path, err)
		}
	}
	if err != nil {
		return err
	}
	return w.append(appendFrame(nil, changes))
}

func (j *journal) needsCompaction() bool {
	interrupted := j.start > headerSize
	overgrown := j.end-j.compacted > minAppended+j.compacted/4
	mostlyLapsed := j.lapsed > j.end/2
	return interrupted || overgrown || mostlyLapsed
}

func (w writer) create() error {
	if err := w.setFrames(headerSize, headerSize); err != nil {
		return errors.Join(err, w.file.Truncate(0)) // part of a header would be taken for damage
	}
	// This makes the name outlast a power cut, where the system has a way to. Windows has none.
	if dir, err := os.Open(filepath.Dir(w.path)); err == nil {
		_ = dir.Sync()
		_ = dir.Close()
	}
	return nil
}

func (w writer) append(frames []byte) error {
	// What lies past the end is left over from a compaction, or from a writer that died.
	if err := w.file.Truncate(w.end); err != nil {
		return err
	}
	if err := w.writeSynced(frames, w.end); err != nil {
		return err
	}
	w.end += int64(len(frames))
	w.committed = w.end
	// The header must not reach the disk before the frames do. It need not reach
	// it at all, since a reader takes every frame that is whole.
	_, err := w.file.WriteAt(w.encode(), 0)
	return err
}

// compact moves the current entries to the front of the file. They go by way of
// its end, so that the header points to a whole copy at every moment.
func (w writer) compact(now time.Duration) error {
	_, entries, err := readJournal(w.path, now, func(key) bool { return true })
	if err != nil {
		return err
	}
	var frames []byte
	for some := range slices.Chunk(slices.Collect(maps.Values(entries)), frameEntries) {
		frames = appendFrame(frames, some)
	}
	spare, size := w.end, headerSize+int64(len(frames))
	if size >= spare {
		w.compacted = w.end // nothing is out of date
		return nil
	}

	if err := w.append(frames); err != nil {
		return errors.Join(err, w.file.Truncate(spare)) // to free its space
	}
	if err := w.setFrames(spare, w.end); err != nil {
		return err
	}
	if err := w.writeSynced(frames, headerSize); err != nil {
		return err
	}
	return w.setFrames(headerSize, size)
}

// setFrames makes the frames between two offsets all that the file holds.
func (w writer) setFrames(start, end int64) error {
	w.header, w.end = header{start: start, compacted: end, committed: end}, end
	return w.writeSynced(w.encode(), 0)
}

func (w writer) writeSynced(data []byte, at int64) error {
	if _, err := w.file.WriteAt(data, at); err != nil {
		return err
	}
	return w.sync(w.file)
}
