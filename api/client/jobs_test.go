package client_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/api/client"
)

func TestWaitingForAJobFailsUnlessItSucceeds(t *testing.T) {
	for state, words := range map[api.JobState]string{
		api.JobSucceeded: "", api.JobFailed: "could not copy: no space", api.JobCancelled: "was cancelled",
		"forgotten": "as after a restart",
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if state == "forgotten" {
				w.WriteHeader(http.StatusNotFound)
				_ = json.NewEncoder(w).Encode(api.Errorf(api.CodeNotFound, "there is no such job"))
				return
			}
			_ = json.NewEncoder(w).Encode(api.Job{ID: "7", Description: "copy", State: state, Problem: "no space"})
		}))
		defer server.Close()
		c, err := client.New(client.Config{Server: server.URL})
		if err != nil {
			t.Fatal(err)
		}
		var reported api.Progress
		running := api.Job{ID: "7", State: api.JobRunning, Progress: api.Progress{DoneBytes: 1, TotalBytes: 2}}
		_, err = c.WaitForJob(t.Context(), running, func(now api.Progress) { reported = now })
		if (err == nil) != (words == "") || err != nil && !strings.Contains(err.Error(), words) ||
			reported != running.Progress {
			t.Errorf("%s: %v, after the progress %+v", state, err, reported)
		}
	}
}
