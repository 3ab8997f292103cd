// Package match finds what a request belongs to: its host, the host and route
// patterns that the user configured, and the bucket that a server has named.
package match

import (
	"net/netip"
	"net/url"
	"strings"
)

// Host returns the one spelling of u's host: in lower case, without a trailing
// dot or the scheme's default port, and with an IPv6 address in its shortest
// form and in brackets.
func Host(u *url.URL) string {
	if isPlain(u.Host) {
		return u.Host
	}
	rawName, rawPort := splitPort(u.Host)
	name, port := canonicalName(rawName), rawPort
	for len(port) > 1 && port[0] == '0' {
		port = port[1:]
	}
	switch {
	case port == "",
		port == "443" && strings.EqualFold(u.Scheme, "https"),
		port == "80" && strings.EqualFold(u.Scheme, "http"):
		return name
	case name == rawName && port == rawPort:
		return u.Host
	}
	return name + ":" + port
}

// isPlain reports whether host is a canonical name with no port, as most are.
func isPlain(host string) bool {
	for i := range len(host) {
		if c := host[i]; c-'a' > 'z'-'a' && c-'-' > '9'-'-' {
			return false
		}
	}
	return !strings.HasSuffix(host, ".")
}

// splitPort leaves an IPv6 address whole, with or without its brackets.
func splitPort(host string) (name, port string) {
	i := strings.LastIndexByte(host, ':')
	if i < 0 || !strings.HasSuffix(host[:i], "]") && strings.Contains(host[:i], ":") {
		return host, ""
	}
	return host[:i], host[i+1:]
}

func canonicalName(name string) string {
	name = strings.TrimRight(name, ".")
	addr, ok := parseIPv6(name)
	if !ok {
		return strings.ToLower(name)
	}
	var buf [64]byte
	if text := append(addr.AppendTo(append(buf[:0], '[')), ']'); string(text) != name {
		return string(text)
	}
	return name
}

func parseIPv6(name string) (netip.Addr, bool) {
	if !strings.Contains(name, ":") {
		return netip.Addr{}, false
	}
	if name[0] == '[' && name[len(name)-1] == ']' {
		name = name[1 : len(name)-1]
	}
	addr, err := netip.ParseAddr(name)
	return addr, err == nil
}
