package dialect

// A unit is what a quota counts, as far as a header's name can say.
type unit int8

const (
	unitRequests unit = iota
	unitTokens
	unitInputTokens
	unitOutputTokens
	unitImages
	unitInputImages
	unitComplexity
	unitPoints
	unitCredits
	unitCharacters
	unitBytes
	unitSeconds
)

func (u unit) String() string {
	return [...]string{
		"", "tokens", "input-tokens", "output-tokens", "images", "input-images",
		"complexity", "points", "credits", "characters", "bytes", "seconds",
	}[u]
}

// unitNamed returns unitRequests for a word that is not a unit.
func unitNamed(word string, side unit) unit {
	for u := unitTokens; u < unitSeconds; u++ {
		switch {
		case word != u.String():
		case u == unitTokens:
			return max(u, side)
		case u == unitImages && side == unitInputTokens:
			return unitInputImages
		default:
			return u
		}
	}
	return unitRequests
}
