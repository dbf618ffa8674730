package web_test

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"stowage.dev/stowage/server/servertest"
)

func TestAReceiverIsAddedTestedAndRemovedWithoutShowingItsURL(t *testing.T) {
	var works atomic.Bool
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !works.Load() {
			w.WriteHeader(http.StatusForbidden)
		}
	}))
	defer hook.Close()
	a := servertest.Start(t)
	u := signIn(t, a, a.Token)
	u.get("/events").has(`href="/receivers"`)
	u.post(http.StatusUnprocessableEntity, "/new/receiver", "name", "ops", "url", "s3cret").lacks("s3cret")
	u.submit("/new/receiver", "name", "ops", "url", hook.URL+"/s3cret").has("not tried yet").lacks("s3cret")
	u.post(http.StatusConflict, "/receivers/ops/test").has("403 Forbidden").lacks("s3cret")
	u.get("/").has("403 Forbidden")
	works.Store(true)
	u.submit("/receivers/ops/test").has("accepted the test message").lacks("403 Forbidden")
	u.submit("/receivers/ops/remove", "confirm", "ops").has("No notifications are sent")
}
