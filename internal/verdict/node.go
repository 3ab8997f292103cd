package verdict

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"io"
	"strconv"
	"strings"
)

// maxDepth is how deep a document is taken apart. Errors are shallower by far.
const maxDepth = 32

// A shape is the type of a node.
type shape int8

const (
	absent shape = iota
	scalar       // null too
	object
	list
	tooDeep
)

// A node is a JSON value or an XML element. Vendors disagree on the type of
// nearly every member, so one that is missing or of another shape reads as empty.
type node struct {
	shape shape
	name  string // of the member or element
	text  string // of a scalar; numbers and booleans are spelled out
	kids  []node
}

// get returns the member at a path, in any letter case.
func (n node) get(path ...string) node {
	if len(path) == 0 {
		return n
	}
	for _, kid := range n.kids {
		if strings.EqualFold(kid.name, path[0]) {
			return kid.get(path[1:]...)
		}
	}
	return node{}
}

// items returns the members of a list, or else n alone.
func (n node) items() []node {
	switch n.shape {
	case list:
		return n.kids
	case absent:
		return nil
	}
	return []node{n}
}

func (n node) isContainer() bool { return n.shape > scalar }

// isEmpty reports whether n is null, false, 0 or has nothing in it.
func (n node) isEmpty() bool {
	return len(n.kids) == 0 && n.shape != tooDeep && (n.text == "" || n.text == "0" || n.text == "false")
}

// number returns 0 for anything but a plain decimal.
func (n node) number() float64 { return numberIn(n.text) }

func numberIn(text string) float64 {
	if text == "" || strings.Trim(text, "0123456789.eE+-") != "" {
		return 0
	}
	value, _ := strconv.ParseFloat(text, 64) // out of range is infinite, which is meant
	return value
}

func parseJSON(document []byte) (node, error) {
	dec := json.NewDecoder(bytes.NewReader(document))
	dec.UseNumber()
	return jsonNode(dec, "", 0)
}

// jsonNode goes by tokens, since a map would hide a member that comes twice.
func jsonNode(dec *json.Decoder, name string, depth int) (node, error) {
	if depth > maxDepth {
		return node{shape: tooDeep, name: name}, dec.Decode(new(json.RawMessage))
	}
	token, err := dec.Token()
	n := node{shape: scalar, name: name}
	switch token := token.(type) {
	case string:
		n.text = token
	case json.Number:
		n.text = token.String()
	case bool:
		n.text = strconv.FormatBool(token)
	case json.Delim:
		if n.shape = list; token == '{' {
			n.shape = object
		}
		n.kids, err = jsonKids(dec, n.shape, depth+1)
	}
	return n, err
}

func jsonKids(dec *json.Decoder, of shape, depth int) (kids []node, err error) {
	for dec.More() {
		var name string
		if of == object {
			token, err := dec.Token()
			if err != nil {
				return nil, err
			}
			name, _ = token.(string)
		}
		kid, err := jsonNode(dec, name, depth)
		if err != nil {
			return nil, err
		}
		kids = append(kids, kid)
	}
	_, err = dec.Token()
	return kids, err
}

// An element is any XML element.
type element struct {
	XMLName xml.Name
	Attrs   []xml.Attr `xml:",any,attr"`
	Text    string     `xml:",chardata"`
	Kids    []element  `xml:",any"`
}

// parseXML returns an object whose one member is the root element, and what follows that.
func parseXML(document []byte) (root node, rest []byte, ok bool) {
	dec := xml.NewDecoder(bytes.NewReader(document))
	// Codes are ASCII, whatever the declaration says.
	dec.CharsetReader = func(_ string, r io.Reader) (io.Reader, error) { return r, nil }
	var e element
	if dec.Decode(&e) != nil {
		return node{}, nil, false
	}
	return node{shape: object, kids: []node{e.node(0)}}, document[dec.InputOffset():], true
}

func (e *element) node(depth int) node {
	n := node{shape: scalar, name: e.XMLName.Local, text: strings.TrimSpace(e.Text)}
	if depth > maxDepth {
		return node{shape: tooDeep, name: n.name}
	}
	for _, a := range e.Attrs {
		if a.Name.Space == "" && a.Name.Local != "xmlns" {
			n.kids = append(n.kids, node{shape: scalar, name: a.Name.Local, text: a.Value})
		}
	}
	for i := range e.Kids {
		n.kids = append(n.kids, e.Kids[i].node(depth+1))
	}
	if len(n.kids) > 0 {
		n.shape = object
	}
	return n
}
