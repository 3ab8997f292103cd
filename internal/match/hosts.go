package match

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"unicode"
)

// maxHostName is the longest name that DNS can carry.
const maxHostName = 253

// Hosts maps host patterns to values. The zero value is empty. Once filled,
// it may be searched concurrently.
type Hosts[T any] struct {
	entries map[hostKey]hostEntry[T]
}

type hostKey struct {
	name string // a wildcard is its suffix, from the dot on
	port string // "": any
}

type hostEntry[T any] struct {
	pattern string
	value   T
}

// Add gives v to the hosts that pattern matches: a name, an IP address or
// "*.example.com", which matches at any depth but not example.com itself.
// Without a port it matches every port; ":443" and ":80" also match a host on
// its default port. A URL with nothing after its host stands for that host.
//
// The error names the host where it safely can. Callers must not add the
// pattern to it, which may be a pasted URL with a secret inside.
func (h *Hosts[T]) Add(pattern string, v T) error {
	key, err := parseHostPattern(pattern)
	if err != nil {
		return err
	}
	if old, ok := h.entries[key]; ok {
		return fmt.Errorf("hosts %q and %q are the same; keep one", old.pattern, pattern)
	}
	if key.port == "443" || key.port == "80" {
		if old, ok := h.onDefaultPort(key.name); ok {
			return fmt.Errorf("hosts %q and %q both mean the default port, which has one quota; keep one", old.pattern, pattern)
		}
	}
	if h.entries == nil {
		h.entries = make(map[hostKey]hostEntry[T])
	}
	h.entries[key] = hostEntry[T]{pattern, v}
	return nil
}

// Find returns the value of the most specific pattern that matches host, which
// is spelled as [Host] returns it. A name beats a wildcard and a longer
// wildcard a shorter one; between equals, the one with a port wins.
func (h *Hosts[T]) Find(host string) (v T, ok bool) {
	if len(h.entries) == 0 {
		return v, false
	}
	name, port := splitPort(host)
	for name != "" {
		var e hostEntry[T]
		if port == "" {
			e, ok = h.onDefaultPort(name)
		} else {
			e, ok = h.entries[hostKey{name, port}]
		}
		if !ok {
			e, ok = h.entries[hostKey{name, ""}]
		}
		if ok {
			return e.value, true
		}
		// No pattern is longer than maxHostName, so skip what cannot match.
		name = fromDot(name[max(1, len(name)-maxHostName):])
	}
	return v, false
}

func (h *Hosts[T]) onDefaultPort(name string) (hostEntry[T], bool) {
	e, ok := h.entries[hostKey{name, "443"}]
	if !ok {
		e, ok = h.entries[hostKey{name, "80"}]
	}
	return e, ok
}

// fromDot returns name from its first dot on, or "".
func fromDot(name string) string {
	if i := strings.IndexByte(name, '.'); i >= 0 {
		return name[i:]
	}
	return ""
}

func parseHostPattern(pattern string) (hostKey, error) {
	host := strings.TrimFunc(pattern, isBlank)
	scheme, rest, isURL := strings.Cut(host, "://")
	if isURL && (strings.EqualFold(scheme, "https") || strings.EqualFold(scheme, "http")) {
		host, isURL = rest, false
	}
	tail := ""
	if i := strings.IndexAny(host, "/?#"); i >= 0 {
		host, tail = host[:i], host[i:]
	}
	switch at := strings.LastIndexByte(host, '@'); {
	case at >= 0 && !strings.Contains(tail, "@"):
		return hostKey{}, fmt.Errorf("host %q has a user name or password before it; give the host alone", host[at+1:])
	case strings.Contains(tail, "@"): // no telling which part is the secret
		return hostKey{}, errors.New("a host has a user name, password or path with it; give the host alone")
	}

	name, port := splitPort(host)
	number, err := strconv.ParseUint(port, 10, 16)
	switch {
	case isURL && strings.HasPrefix(tail, "//"):
		return hostKey{}, fmt.Errorf("a host has the scheme %q, which is not http or https; give the host alone", name)
	case tail != "" && tail != "/":
		return hostKey{}, fmt.Errorf("host %q has a path or query after it; give the host alone", name)
	case name != host && (err != nil || number == 0):
		return hostKey{}, fmt.Errorf("host %q has a bad port; it must be a number from 1 to 65535", name)
	case name != host:
		port = strconv.FormatUint(number, 10)
	}
	canonical := canonicalName(name)
	if err := checkHostName(canonical); err != nil {
		return hostKey{}, fmt.Errorf("host %.*q %w", maxHostName, name, err)
	}
	return hostKey{strings.TrimPrefix(canonical, "*"), port}, nil
}

// isBlank includes the invisible marks that come along with a paste.
func isBlank(c rune) bool { return unicode.IsSpace(c) || unicode.Is(unicode.Cf, c) }

// checkHostName finishes a sentence about a name that no request could match.
func checkHostName(name string) error {
	domain, wild := strings.CutPrefix(name, "*.")
	switch _, isIPv6 := parseIPv6(name); {
	case name == "":
		return errors.New(`is empty; write a name such as "api.example.com"`)
	case name == "*":
		return errors.New("would match every host; use the default policy for that")
	case len(name) > maxHostName:
		return fmt.Errorf("is longer than %d bytes", maxHostName)
	case strings.Contains(domain, "*"):
		return errors.New(`has a misplaced *; it can only be the whole first label, as in "*.example.com"`)
	case isIPv6:
		return nil
	case strings.ContainsAny(name, ":[]"):
		return errors.New(`is neither a name with one port nor an IPv6 address such as "[::1]:8443"`)
	}
	var last string
	for last = range strings.SplitSeq(domain, ".") {
		if last == "" {
			return errors.New(`has an empty label; for subdomains write "*.example.com"`)
		}
		for _, c := range last {
			if !unicode.In(c, unicode.Letter, unicode.Digit, unicode.Mark) && c != '-' && c != '_' {
				return fmt.Errorf("holds %q, which no host name does; give each host on its own", c)
			}
		}
	}
	if strings.Trim(last, "0123456789") == "" {
		if wild {
			return errors.New("has a misplaced *; it cannot stand for part of an IP address")
		}
		if _, err := netip.ParseAddr(name); err != nil {
			return errors.New("ends in a number but is not an IP address")
		}
	}
	return nil
}
