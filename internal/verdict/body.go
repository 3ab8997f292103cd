package verdict

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"regexp"
	"strings"
)

// MaxBody is the longest body that is read, before and after decompression.
const MaxBody = 64 << 10

// A format is how a body was understood.
type format int8

const (
	unknown format = iota // data that is malformed, cut short, too long, or in some other format
	opaque                // nothing legible has come, and nothing says that it is data
	empty
	words // a page or plain text
	inJSON
	inXML
)

// A body is as much of one as has been read.
type body struct {
	format format
	text   string    // of words
	root   node      // of JSON or XML
	rest   io.Reader // what follows root
}

// readBody waits for no more than one document.
func readBody(resp *http.Response, r io.Reader) body {
	start, err := open(r, first(resp.Header, "Content-Encoding"))
	switch {
	case errors.Is(err, io.EOF):
		return body{format: empty}
	case err != nil && isPage(resp):
		return body{format: words}
	case errors.Is(err, errors.ErrUnsupported), err != nil && dataType.MatchString(mediaType(resp)):
		return body{}
	case err != nil:
		return body{format: opaque}
	}
	arrived, _ := start.Peek(start.Buffered())
	switch arrived[0] {
	case '{', '[':
		return readJSON(start, resp.StatusCode)
	case '<':
		return readMarkup(start, isPage(resp))
	}
	if resp.StatusCode == http.StatusForbidden {
		arrived, _ = start.Peek(maxProse) // its topic matters, and what has come is enough
	}
	return body{format: formatOf(arrived, mediaType(resp)), text: string(arrived)}
}

// formatOf judges a body that is neither JSON nor markup by its start.
func formatOf(start []byte, mediaType string) format {
	switch isBinary := controlCode.Match(start); {
	case binaryError.Match(start):
		return words
	case partStart.Match(start), otherData.MatchString(mediaType), isBinary && dataType.MatchString(mediaType):
		return unknown
	case isBinary:
		return opaque
	}
	return words // even if it is declared as JSON, as many limiters' one line is
}

var (
	// dataType matches the media types in which work is reported, and otherData
	// those of them that may pass for words.
	otherData = regexp.MustCompile(`multipart/|cbor|msgpack|smile|yaml|csv|urlencoded`)
	dataType  = regexp.MustCompile(`json|xml|proto|grpc|avro|thrift|event-stream|` + otherData.String())

	controlCode = regexp.MustCompile(`[\x00-\x08\x0e-\x1a]`)

	// partStart matches server-sent events, a batch, and JSON behind a guard against script tags.
	partStart = regexp.MustCompile(`^(data|event|id):|^--\S+\r?\n|^\S{1,12}( \S{1,8})?\s*\[?\{\s*"`)

	// binaryError matches two errors in protobuf: a google.rpc.Status that says
	// RESOURCE_EXHAUSTED, and a Kubernetes Status.
	binaryError = regexp.MustCompile(`^\x08\x08|^k8s\x00(?s:.{0,12})Status`)

	pageStart = regexp.MustCompile(`(?is)^(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)*<(!doctype html|html|head|body|title|meta|script|center|div|span|pre|h\d|p|b|br)\b`)
)

// open returns r, decompressed and bounded, at its first byte after white space
// and any byte order mark. The error is io.EOF if there is none.
func open(r io.Reader, encoding string) (*bufio.Reader, error) {
	raw := bufio.NewReader(bounded(r))
	_, err := raw.Peek(1)
	if err != nil {
		return nil, err
	}
	switch strings.ToLower(encoding) {
	case "", "identity":
		r = raw
	case "gzip", "x-gzip":
		r, err = gzip.NewReader(raw)
	case "deflate":
		r, err = zlib.NewReader(raw)
	default:
		err = errors.ErrUnsupported
	}
	if err != nil {
		return nil, errors.ErrUnsupported
	}
	text := bufio.NewReaderSize(bounded(r), maxProse)
	return text, skipSpace(text)
}

// bounded returns a reader that fails, rather than ends, after MaxBody bytes.
func bounded(r io.Reader) io.Reader { return http.MaxBytesReader(nil, io.NopCloser(r), MaxBody) }

func skipSpace(r *bufio.Reader) error {
	for {
		c, err := r.ReadByte()
		if err != nil {
			return err
		}
		if strings.IndexByte(" \t\r\n\ufeff", c) < 0 {
			return r.UnreadByte()
		}
	}
}

func readJSON(r io.Reader, status int) body {
	var document json.RawMessage
	dec := json.NewDecoder(r)
	if dec.Decode(&document) != nil {
		return body{}
	}
	has := func(member string) bool { return bytes.Contains(document, []byte(member)) }
	if status < http.StatusBadRequest && !has(`"error`) && !has(`"throttleStatus"`) {
		return body{} // the caller's data, which is not ours to take apart
	}
	root, err := parseJSON(document)
	if err != nil {
		return body{}
	}
	return body{format: inJSON, root: root, rest: io.MultiReader(dec.Buffered(), r)}
}

// readMarkup reads a page or an XML document. Servers often declare either as the other.
func readMarkup(r io.Reader, declaredPage bool) body {
	text, err := io.ReadAll(r)
	page := body{format: words, text: string(text)}
	if pageStart.Match(text) {
		return page
	}
	if root, rest, ok := parseXML(text); ok && err == nil {
		return body{format: inXML, root: root, rest: bytes.NewReader(rest)}
	}
	if declaredPage && !bytes.HasPrefix(text, []byte("<?xml")) {
		return page
	}
	return body{}
}

// ends reports whether nothing but white space follows the document.
func (b *body) ends() bool { return errors.Is(skipSpace(bufio.NewReader(b.rest)), io.EOF) }
