package dialect

import "strings"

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
