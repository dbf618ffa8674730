package client_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/api/client"
)

func serve(t *testing.T, handler http.HandlerFunc) *client.Client {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	c, err := client.New(client.Config{Server: server.URL + "/", Token: "\uFEFFsecret\r\n"})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestAnotherServersNotFoundHasNoErrorCode(t *testing.T) {
	_, err := serve(t, http.NotFound).Volume(t.Context(), "db")
	if err == nil || api.CodeOf(err) != "" {
		t.Fatalf("got %v with code %q", err, api.CodeOf(err))
	}
}

func TestNamesStayOneSegment(t *testing.T) {
	var asked []string
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		asked = append(asked, r.Header.Get("Authorization")+" "+r.RequestURI)
		w.WriteHeader(http.StatusNoContent)
	})
	for _, name := range []string{"", ".", "..", "../tokens/admin"} {
		if err := c.DeleteVolume(t.Context(), name); api.CodeOf(err) != api.CodeInvalid {
			t.Errorf("deleting %q gave %v", name, err)
		}
	}
	if err := c.DeleteVolume(t.Context(), "db?x#y"); err != nil {
		t.Fatal(err)
	}
	if got, want := strings.Join(asked, "\n"), "Bearer secret /api/v1/volumes/db%3Fx%23y"; got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestAllFollowsCursorsAndEndsALoop(t *testing.T) {
	next := map[string]string{"": "a", "a": "b"}
	page := func(p api.Paging) (api.Page[string], error) {
		return api.Page[string]{Items: []string{p.Cursor + "!"}, NextCursor: next[p.Cursor]}, nil
	}
	if items, err := client.All(page); err != nil || strings.Join(items, "") != "!a!b!" {
		t.Fatalf("got %v and %v", items, err)
	}
	next["b"] = "b"
	if _, err := client.All(page); err == nil {
		t.Fatal("a cursor that does not advance gave no error")
	}
}

func TestWaitReportsProgressAndAFailedRestore(t *testing.T) {
	c := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"id":"1","name":"db","state":"ready","problem":"the pool is full"}`)
	})
	var seen int64
	restoring := api.Volume{ID: "1", State: api.StateRestoring, Progress: &api.Progress{DoneBytes: 7}}
	_, err := c.WaitForVolume(t.Context(), restoring, func(p api.Progress) { seen = p.DoneBytes })
	if err == nil || !strings.Contains(err.Error(), "the pool is full") || seen != 7 {
		t.Fatalf("got %v after progress %d", err, seen)
	}
}
