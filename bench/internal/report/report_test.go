package report

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTable(t *testing.T) {
	table := Table{{"Job", "Refused"}}
	table.Add("a", Percent(0.0125, 2))
	assert.Equal(t, "| Job | Refused |\n|---|---|\n| a | 1.25% |\n", table.String())
}

func TestReplaceTouchesOneSection(t *testing.T) {
	const other = "\n<!-- begin b -->kept<!-- end b -->"
	page, err := replace("intro\n<!-- begin a -->old<!-- end a -->"+other, "a", "new")
	require.NoError(t, err)
	assert.Equal(t, "intro\n<!-- begin a -->new<!-- end a -->"+other, page)

	for _, broken := range []string{other, "<!-- begin a -->", "<!-- end a --><!-- begin a -->"} {
		_, err = replace(broken, "a", "new")
		assert.ErrorContains(t, err, "no <!-- begin a --> followed by")
	}
}
