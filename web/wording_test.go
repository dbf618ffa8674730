package web

import (
	"net/url"
	"strconv"
	"strings"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/require"
)

func TestAMessageNamesThePagesControls(t *testing.T) {
	for message, want := range map[string]string{
		"no pool; `stowage pool list` shows them":          "No pool; the Pools page shows them",
		"run `stowage snapshot release db@a` first":        "Use Release beside the snapshot first",
		"see `stowage volume list --deleted`":              "See the Trash page",
		"choose a new one with --as":                       "Choose a new one",
		"or confirm with --widen":                          "Or tick “Widen access”",
		"offline: lstat /srv/a: permission denied":         "Offline: /srv/a: permission denied",
		"check the disk with `dmesg` and `stowage doctor`": "Check the disk with `dmesg` and `stowage doctor`",
		"see `stowage backup list --refresh`":              "See `stowage backup list --refresh`",
	} {
		require.Equal(t, want, sentence(message))
	}
}

func TestSignInLeadsOnlyToTheWebUI(t *testing.T) {
	for _, address := range []string{
		"", "https://example.net/", "//example.net", `/\example.net`, "/\t/example.net", "/../other",
		"/" + strings.Repeat("a", maxNextBytes),
	} {
		require.Equal(t, "/", localAddress(address))
	}
	require.Equal(t, "/events?search=//a", localAddress("/events?search=//a"))
}

func TestThePagerGoesBackWithABoundedAddress(t *testing.T) {
	const pages = maxEarlierPages + 5
	open := func(address string) pager {
		f := frame{url: new(url.URL)}
		require.Equal(t, nil, f.url.UnmarshalBinary([]byte(address)))
		require.Equal(t, "db", f.Query("search"))
		before, _ := strconv.Atoi(f.Query(cursorParameter))
		p := f.Pager(rowsPerPage, 0, strconv.Itoa(before+rowsPerPage))
		require.Equal(t, int64(before+1), p.From)
		return p
	}
	p := open("/volumes?search=db")
	for range pages {
		p = open(p.Next)
	}
	steps := 0
	for ; p.Previous != "" && steps <= pages; steps++ {
		p = open(p.Previous)
	}
	require.Equal(t, maxEarlierPages, steps)
	require.Equal(t, "/volumes?search=db", p.First)
}

func TestTheSMBPasswordStandsAlone(t *testing.T) {
	data := volumeData{Volume: api.Volume{SMB: &api.SMB{User: "web", Password: "secret"}}}
	var page strings.Builder
	require.Equal(t, nil, parseTemplates("").ExecuteTemplate(&page, "volume", frame{Data: data, url: new(url.URL)}))
	if !strings.Contains(page.String(), "<pre>secret</pre>") {
		t.Errorf("the page is %s", &page)
	}
}
