package storage_test

import (
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/scope"
	. "stowage.dev/stowage/server/storage/storagetest"
)

func TestAScopedSearchOfEventsFindsNoRedactedText(t *testing.T) {
	t.Parallel()
	a := New(t)
	a.Register("secret", ClientIQN, "192.0.2.77")
	request := Request("db", api.TypeBlock)
	request.Labels = map[string]string{"team": "a"}
	a.Create(request)
	for _, who := range []string{"node:secret", "198.51.100.1", "198.51.100.2"} {
		Got(a.Volumes.Allow(a.Ctx, "db", api.Grant{Who: who}))(t)
	}
	team := scope.With(a.Ctx, scope.Scope{Key: "team", Value: "a"})
	search := func(text, cursor string) api.Page[api.Event] {
		paging := api.Paging{Limit: 2, Cursor: cursor, WithTotal: true}
		return Got(a.Events(team, api.EventFilter{Search: text, Paging: paging}))(t)
	}
	Equal(t, search("node:s", ""), api.Page[api.Event]{Items: []api.Event{}})
	first := search("admits", "")
	last := search("admits", first.NextCursor)
	Equal(t, []int{len(first.Items), first.Total, len(last.Items), len(last.NextCursor)}, []int{2, 3, 1, 0})
	Equal(t, last.Items[0].Message, `volume "db" admits `+scope.OtherNode)
}
