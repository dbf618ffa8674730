package web

import (
	"strings"
	"testing"

	"stowage.dev/stowage/api"
)

func TestAPoolsCardGivesThePercentageThatItsAlarmUses(t *testing.T) {
	// As on ext4, 5% of the blocks are set aside for root.
	pool := api.Pool{State: api.PoolOnline, Space: api.Space{TotalBytes: 1000, UsedBytes: 860, FreeBytes: 90}}
	var card strings.Builder
	if err := parseTemplates("").ExecuteTemplate(&card, "space", pool); err != nil {
		t.Fatal(err)
	}
	if pool.Space.PercentUsed() != 90 || !strings.Contains(card.String(), ">90%<") {
		t.Errorf("the alarm says %d%%, and the card is %s", pool.Space.PercentUsed(), &card)
	}
}
