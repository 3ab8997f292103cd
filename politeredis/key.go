package politeredis

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/url"

	"github.com/polite/polite"
)

// formatVersion is in every key. Later releases must go on reading what this one
// wrote, which testdata/v1.json holds them to.
const formatVersion = "v1"

// learnedSuffix makes the key of a quota's holds and pace from that of its record.
const learnedSuffix = ":learned"

// hashTag puts all of a host's keys in one Cluster slot, as a script requires.
// Escaping keeps braces out of it.
func hashTag(id polite.QuotaID) string {
	if id.Group != "" {
		return "group=" + url.QueryEscape(id.Group)
	}
	return "host=" + url.QueryEscape(id.Host)
}

// keys returns the script's keys: each quota's record, and then what has been learned of each.
func (s *Store) keys(quotas []polite.SharedQuota) []string {
	keys := make([]string, 2*len(quotas))
	for i, q := range quotas {
		keys[i] = s.key(q.Quota)
		keys[len(quotas)+i] = keys[i] + learnedSuffix
	}
	return keys
}

// key returns the key of a quota's record.
func (s *Store) key(id polite.QuotaID) string {
	name := "main"
	switch {
	case id.Total:
		name = "total"
	case id.Scope != "":
		name = digest(id.Partition, id.Route, id.Bucket, id.Scope)
	case id.Partition != "" || id.Route != "" || id.Bucket != "":
		name = digest(id.Partition, id.Route, id.Bucket)
	}
	return s.prefix + ":" + formatVersion + ":{" + hashTag(id) + "}:" + name
}

func digest(parts ...string) string {
	var text []byte
	for _, part := range parts {
		text = fmt.Appendf(text, "%d:%s", len(part), part)
	}
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:16])
}
