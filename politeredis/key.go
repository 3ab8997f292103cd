package politeredis

import (
	"crypto/sha256"
	"fmt"
	"net/url"

	"github.com/polite/polite"
)

// formatVersion is in every key. Later releases must go on reading what this one
// wrote, which testdata/v1.json holds them to.
const formatVersion = "v1"

// key returns the key of a quota. The part in braces puts all of a host's keys in
// one Cluster slot, as a script requires; escaping keeps other braces out of it.
func (s *Store) key(id polite.QuotaID) string {
	tag := "host=" + url.QueryEscape(id.Host)
	if id.Group != "" {
		tag = "group=" + url.QueryEscape(id.Group)
	}
	name := "main"
	switch {
	case id.Total:
		name = "total"
	case id.Partition != "" || id.Route != "" || id.Bucket != "":
		var parts []byte
		for _, part := range []string{id.Partition, id.Route, id.Bucket} {
			parts = fmt.Appendf(parts, "%d:%s", len(part), part)
		}
		sum := sha256.Sum256(parts)
		name = fmt.Sprintf("%x", sum[:16])
	}
	return s.prefix + ":" + formatVersion + ":{" + tag + "}:" + name
}
