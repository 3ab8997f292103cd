package verdict

import (
	"encoding/xml"
	"io"
	"strings"
)

type xmlCause struct{ Code, Message string }

// An xmlError is the root of an error in any of AWS's three layouts.
type xmlError struct {
	XMLName xml.Name
	xmlCause
	Error  []xmlCause
	Errors []xmlCause `xml:"Errors>Error"`
}

func (f *findings) readXML(body io.Reader) {
	dec := xml.NewDecoder(body)
	// Codes are ASCII, whatever the declaration says.
	dec.CharsetReader = func(_ string, r io.Reader) (io.Reader, error) { return r, nil }
	var root xmlError
	var causes []xmlCause
	if dec.Decode(&root) == nil {
		switch root.XMLName.Local {
		case "Error":
			causes = []xmlCause{root.xmlCause}
		case "ErrorResponse":
			causes = root.Error
		case "Response":
			causes = root.Errors
		}
	}
	for _, c := range causes {
		code, message := strings.TrimSpace(c.Code), strings.TrimSpace(c.Message)
		f.note(max(awsKind(code, message), codeKind(code)))
		f.prose = append(f.prose, message)
	}
}
