package rest_test

import (
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/servertest"
)

// These tests read the process's memory statistics, so they must not run in parallel with others.

func TestABodyOfManySmallValuesIsRefusedBeforeItIsParsed(t *testing.T) {
	a := servertest.Start(t)
	for name, item := range map[string]string{"numbers": "0", "objects": "{}", "huge numbers": "1e999"} {
		items := strings.Repeat(item+",", 1_000_000/(len(item)+1))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		got := send(t, a, a.Token, `POST /api/v1/volumes {"name":"a","grants":[`+items+item+`]}`)
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; got.problem.Code != api.CodeTooLarge || used > 24<<20 {
			t.Errorf("%s: it allocated %d MiB, and answered %s", name, used>>20, got.body)
		}
	}
}

func liveHeapBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // The second one empties sync.Pool.
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestClientsThatDoNotReadALargeListHoldLittleMemory(t *testing.T) {
	const volumes, clients = 30, 2
	a := servertest.Start(t)
	largest := api.CreateVolume{Type: api.TypeFile, SizeBytes: 1 << 20, Labels: map[string]string{}}
	for i := range 64 {
		largest.Labels[fmt.Sprint("key", i)] = strings.Repeat(`"`, 1024)
	}
	for i := range 1024 {
		who := fmt.Sprintf("10.0.%d.%d", i/256, i%256)
		largest.Grants = append(largest.Grants, api.Grant{Who: who, ReadOnly: true, RootSquash: true, AnyPort: true})
	}
	for i := range volumes {
		largest.Name = fmt.Sprint("v", i)
		must(a.Client.CreateVolume(t.Context(), largest))
	}

	before := liveHeapBytes()
	var replies []*http.Response
	for range clients {
		request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, a.URL+"/api/v1/volumes", nil))
		request.Header.Set("Authorization", "Bearer "+a.Token)
		replies = append(replies, must(http.DefaultClient.Do(request)))
	}
	held := liveHeapBytes() - before
	var sent int64
	for _, reply := range replies {
		sent += must(io.Copy(io.Discard, reply.Body))
		reply.Body.Close()
	}
	if held > sent/3 {
		t.Errorf("the server held %d MiB for replies of %d MiB", held>>20, sent>>20)
	}
	page := must(a.Client.Volumes(t.Context(), api.VolumeFilter{Paging: api.Paging{Limit: 2}}))
	if len(page.Items) != 2 || len(page.Items[1].Grants) != 1024 || page.NextCursor == "" {
		t.Errorf("a page of two has %d items, and the cursor %q", len(page.Items), page.NextCursor)
	}
}
