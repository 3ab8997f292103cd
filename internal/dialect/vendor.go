package dialect

import (
	"encoding/json"
	"strings"
	"time"
)

// timeToRegainAccess returns the longest block in Meta's account of usage, which
// gives it in minutes, and as 0 when there is none.
func timeToRegainAccess(lines []string) (longest moment) {
	for _, line := range lines {
		var usage map[string][]struct {
			Minutes json.Number `json:"estimated_time_to_regain_access"`
		}
		_ = json.Unmarshal([]byte(line), &usage) // what does not fit is left out
		for _, uses := range usage {
			for _, use := range uses {
				if wait := parseWindow(string(use.Minutes), time.Minute); wait > longest.after {
					longest = moment{after: wait, grain: time.Second}
				}
			}
		}
	}
	return longest
}

// Resource returns the part of a URL path that splits a Discord-style bucket:
// the top-level channel, guild or webhook, as in "channels/41". It returns ""
// if there is none. A webhook's token is included, so the result is a secret.
func Resource(path string) string {
	top := true // nothing but the API's root comes before
	for path != "" {
		kind, rest, _ := strings.Cut(path, "/")
		id, after, _ := strings.Cut(rest, "/")
		if top && id != "" && (kind == "channels" || kind == "guilds" || kind == "webhooks") {
			end := len(kind) + 1 + len(id)
			if token, _, _ := strings.Cut(after, "/"); kind == "webhooks" && token != "" {
				end += 1 + len(token)
			}
			return path[:end]
		}
		version, isV := strings.CutPrefix(kind, "v")
		_, isNumber := parseCount(version)
		top = kind == "" || kind == "api" || isV && isNumber
		path = rest
	}
	return ""
}
