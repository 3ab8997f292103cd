package politefile

// This file is the layout of the file, which later releases must go on reading.
// Numbers are little-endian, and checksums are CRC-32C.
//
//	file:   header, frame...
//	header: magic [8], version u32, compacted u64, committed u64, checksum of those u32
//	frame:  checksum of the rest u32, length of its entries u32, entry...
//	entry:  key [16], expiry i64, length of the value u32, value
//
// During compaction, compacted is negative: the frames begin at minus that offset.

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"time"
)

const (
	magic         = "polite\x00\n"
	formatVersion = 1

	headerSize    = 32
	frameHeadSize = 8
	entryHeadSize = 28
)

var (
	errForeign  = errors.New("it does not begin as a quota file does")
	errCutShort = errors.New("it is cut short")
	errChecksum = errors.New("a checksum does not match")
	errLength   = errors.New("a length is out of range")
)

// A versionError is the version of a file that a newer release wrote.
type versionError uint32

func (v versionError) Error() string {
	return fmt.Sprintf("its format has version %d, and this release reads up to %d", uint32(v), formatVersion)
}

var order = binary.LittleEndian

func checksum(data []byte) uint32 { return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)) }

type header struct {
	start     int64 // of the first frame: headerSize, except during compaction
	compacted int64 // the file's size when it was last compacted
	committed int64 // up to here it is known to have reached the disk
}

func (h header) encode() []byte {
	if h.start > headerSize {
		h.compacted = -h.start
	}
	b := order.AppendUint32([]byte(magic), formatVersion)
	b = order.AppendUint64(b, uint64(h.compacted))
	b = order.AppendUint64(b, uint64(h.committed))
	return order.AppendUint32(b, checksum(b))
}

// decodeHeader reads the start of a file, of which b may be less than a header.
func decodeHeader(b []byte) (header, error) {
	if !bytes.HasPrefix([]byte(magic), b[:min(len(b), len(magic))]) {
		return header{}, errForeign
	}
	// A later version may change all that follows its number.
	if len(b) >= 12 && order.Uint32(b[8:]) > formatVersion {
		return header{}, versionError(order.Uint32(b[8:]))
	}
	if len(b) < headerSize {
		return header{}, errCutShort
	}
	if checksum(b[:28]) != order.Uint32(b[28:]) {
		return header{}, errChecksum
	}
	compacted, committed := int64(order.Uint64(b[12:])), int64(order.Uint64(b[20:]))
	return header{start: max(headerSize, -compacted), compacted: max(0, compacted), committed: committed}, nil
}

// An entry is a quota's record. It replaces any earlier one with its key.
type entry struct {
	key    key
	expiry time.Duration // since the Unix epoch
	value  []byte
}

func (e entry) size() int64 { return entryHeadSize + int64(len(e.value)) }

// appendFrame appends a frame, of which a reader takes all or nothing.
func appendFrame(b []byte, entries []entry) []byte {
	start := len(b)
	b = append(b, make([]byte, frameHeadSize)...)
	for _, e := range entries {
		b = append(b, e.key[:]...)
		b = order.AppendUint64(b, uint64(e.expiry))
		b = order.AppendUint32(b, uint32(len(e.value)))
		b = append(b, e.value...)
	}
	frame := b[start:]
	order.PutUint32(frame[4:], uint32(len(frame)-frameHeadSize))
	order.PutUint32(frame, checksum(frame[4:]))
	return b
}

// readFrame reads the next frame into buf, from a file that has left bytes to go.
func readFrame(r io.Reader, buf []byte, left int64) ([]byte, error) {
	if left < frameHeadSize {
		return nil, errCutShort
	}
	frame := slices.Grow(buf[:0], frameHeadSize)[:frameHeadSize]
	if _, err := io.ReadFull(r, frame); err != nil {
		return nil, err
	}
	length := int64(order.Uint32(frame[4:]))
	if length > left-frameHeadSize {
		return nil, errCutShort
	}
	frame = slices.Grow(frame, int(length))[:frameHeadSize+length]
	if _, err := io.ReadFull(r, frame[frameHeadSize:]); err != nil {
		return nil, err
	}
	if checksum(frame[4:]) != order.Uint32(frame) {
		return nil, errChecksum
	}
	return frame, nil
}

// visitEntries calls visit for each entry of a frame. Their values are part of it.
func visitEntries(frame []byte, visit func(entry)) error {
	for b := frame[frameHeadSize:]; len(b) > 0; {
		if len(b) < entryHeadSize {
			return errLength
		}
		size := entryHeadSize + int64(order.Uint32(b[24:]))
		if size > int64(len(b)) {
			return errLength
		}
		visit(entry{key(b), time.Duration(order.Uint64(b[16:])), b[entryHeadSize:size]})
		b = b[size:]
	}
	return nil
}
