package politeconfig

import (
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/polite/polite"
)

// maxScan is how far into a body a JSON field is looked for.
const maxScan = 1 << 20

type partition = func(*http.Request) string

var sourceAndName = regexp.MustCompile(`^(\pL+)[\s\pZ:]+(.*)$`)

// readPartition reads "header:Name" or {header: Name}. Its errors quote nothing,
// since the usual mistake is to give the credential instead of where it is.
func readPartition(n node) (partition, error) {
	if n.says("none") {
		return func(*http.Request) string { return "" }, nil
	}
	var source, name string
	if parts := sourceAndName.FindStringSubmatch(n.text()); parts != nil {
		source, name = parts[1], parts[2]
	} else if n.Kind == yaml.MappingNode && len(n.Content) == 2 && !n.child(1).isNull() {
		source, name = n.child(0).text(), n.child(1).text()
	}

	switch fold(source) {
	case "header":
		if !headerName.MatchString(name) {
			return nil, n.errorf("expected the name of one header, without its value, as in header:Authorization")
		}
		return polite.PartitionByHeader(name), nil
	case "query":
		if name == "" || strings.ContainsAny(name, "?=&, ") {
			return nil, n.errorf("expected the name of one parameter, without its value, as in query:api_key")
		}
		return func(req *http.Request) string { return req.URL.Query().Get(name) }, nil
	case "json":
		path := strings.Split(strings.TrimPrefix(strings.TrimPrefix(name, "$"), "."), ".")
		if slices.Contains(path, "") || strings.ContainsAny(name, `=:,[]"/`) {
			return nil, n.errorf("expected the name of one field, without its value, as in json:model or json:user.id")
		}
		return func(req *http.Request) string { return jsonField(req, path) }, nil
	}
	return nil, n.errorf("expected header:NAME, query:NAME, json:FIELD or none")
}

// jsonField returns the string, number or boolean at path in a copy of req's
// body, or "". The Transport supplies GetBody for any body, even a stream.
func jsonField(req *http.Request, path []string) string {
	if req.GetBody == nil {
		return ""
	}
	body, err := req.GetBody()
	if err != nil {
		return ""
	}
	defer body.Close()

	decoder := json.NewDecoder(io.LimitReader(body, maxScan))
	decoder.UseNumber()
	for _, name := range path {
		if !seekField(decoder, name) {
			return ""
		}
	}
	token, _ := decoder.Token() // nil after an error
	switch value := token.(type) {
	case string:
		return value
	case json.Number:
		return value.String()
	case bool:
		return strconv.FormatBool(value)
	}
	return ""
}

// seekField enters the object that is next, and stops before the named value.
func seekField(decoder *json.Decoder, name string) (found bool) {
	if token, _ := decoder.Token(); token != json.Delim('{') {
		return false
	}
	var skipped json.RawMessage
	for decoder.More() {
		key, err := decoder.Token()
		if key == name {
			return true
		}
		if err != nil || decoder.Decode(&skipped) != nil {
			return false
		}
	}
	return false
}
