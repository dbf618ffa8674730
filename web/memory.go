package web

import (
	"net/http"

	"stowage.dev/stowage/server/budget"
)

const (
	// requestBytes covers a full form, or a page of the largest rows, with the copies that rendering makes.
	requestBytes = 4 << 20
	// requestsAtOnce is the limit for pages, and again for changes.
	requestsAtOnce = 12
	// maxSignInBytes is small because anyone may send this form, on every connection at once.
	maxSignInBytes = 16 << 10
)

// memory bounds what the requests of signed-in users hold together. Changes have a budget of their own, so that
// pages still load while changes wait for a hung disk.
type memory struct{ pages, changes *budget.Budget }

func newMemory() memory {
	return memory{budget.New(requestsAtOnce * requestBytes), budget.New(requestsAtOnce * requestBytes)}
}

// run calls handle once there is memory for the request.
func (m memory) run(v *visit, handle func(*visit) error) error {
	from := m.pages
	if v.Method == http.MethodPost {
		from = m.changes
	}
	release, err := from.Reserve(v.ctx, requestBytes)
	if err != nil {
		return err
	}
	defer release()
	return handle(v)
}
