package rest

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"reflect"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/budget"
)

// Requests, lists and replies have separate budgets, so that changes which wait for a hung disk stall no read.
const (
	requestBudgetBytes = 64 << 20
	listBudgetBytes    = 128 << 20
	replyBudgetBytes   = 32 << 20

	// maxBodyTokens is twice the number of JSON tokens in a volume with all the grants and labels that it may have.
	maxBodyTokens = 32 << 10
	// A body is read, parsed for validation, and parsed again. Each token may also cause a validation error.
	bodyCopies = 8
	tokenBytes = 400

	// listItemBytes covers a volume with all the grants and labels that it may have. Their text is not copied.
	listItemBytes = 48 << 10
	// smallReplyBytes is the size up to which a reply needs no reservation, so that small calls never queue.
	smallReplyBytes = 16 << 10
)

// memory bounds what all calls in flight hold together.
type memory struct {
	requests, lists, replies *budget.Budget
}

func newMemory() memory {
	return memory{budget.New(requestBudgetBytes), budget.New(listBudgetBytes), budget.New(replyBudgetBytes)}
}

// reservations holds what one call has reserved, until its reply has been sent.
type reservations struct{ releases []func() }

type reservationsKey struct{}

// reserve takes memory for the rest of the call that ctx belongs to.
func reserve(ctx context.Context, from *budget.Budget, bytes int64) error {
	release, err := from.Reserve(ctx, bytes)
	if err == nil {
		held := ctx.Value(reservationsKey{}).(*reservations)
		held.releases = append(held.releases, release)
	}
	return err
}

func (r *reservations) release() {
	for _, release := range r.releases {
		release()
	}
}

// admitBody reserves the memory to parse a request's body, and refuses a body that would need more. It leaves all
// other faults of the body to huma.
func (m memory) admitBody(ctx context.Context, request *http.Request) error {
	length := request.ContentLength
	switch {
	case length == 0:
		return nil
	case length < 0 || length > maxBodyBytes:
		length = maxBodyBytes
	}
	if err := reserve(ctx, m.requests, length*bodyCopies+min(length, maxBodyTokens)*tokenBytes); err != nil {
		return err
	}
	if length <= maxBodyTokens { // Each token has at least one byte.
		return nil
	}
	var read bytes.Buffer
	decoder := json.NewDecoder(io.TeeReader(io.LimitReader(request.Body, maxBodyBytes), &read))
	decoder.UseNumber()
	for range maxBodyTokens + 1 {
		if _, err := decoder.Token(); err != nil {
			request.Body = io.NopCloser(io.MultiReader(&read, request.Body))
			return nil
		}
	}
	return api.Errorf(api.CodeTooLarge, "the request's body has over %d JSON tokens; shorten its lists", maxBodyTokens)
}

// paged is a request that embeds [api.Paging].
type paged interface{ Size() (int, error) }

func (m memory) admitList(ctx context.Context, request paged) error {
	size, err := request.Size()
	if err != nil {
		return err
	}
	return reserve(ctx, m.lists, int64(size)*listItemBytes)
}

// writeReply sends a reply as JSON. It encodes a page of a list one item at a time, since the text of a full page
// can take hundreds of megabytes.
func (m memory) writeReply(w io.Writer, reply any) error {
	page := reflect.Indirect(reflect.ValueOf(reply))
	if page.Kind() != reflect.Struct || page.FieldByName("Items").Kind() != reflect.Slice {
		return m.writeValue(w, reply, "\n")
	}
	items, envelope := page.FieldByName("Items"), reflect.New(page.Type()).Elem()
	envelope.Set(page)
	envelope.FieldByName("Items").Set(reflect.MakeSlice(items.Type(), 0, 0))
	text, err := encode(envelope.Interface(), "\n")
	if err != nil {
		return err
	}
	const opening = `"items":[`
	split := bytes.Index(text, []byte(opening)) + len(opening)
	_, err = w.Write(text[:split])
	for i := 0; i < items.Len() && err == nil; i++ {
		separator := ","
		if i == items.Len()-1 {
			separator = ""
		}
		err = m.writeValue(w, items.Index(i).Interface(), separator)
	}
	if err == nil {
		_, err = w.Write(text[split:])
	}
	return err
}

// writeValue holds a reservation for as long as a slow client keeps the encoded value in memory.
func (m memory) writeValue(w io.Writer, value any, suffix string) error {
	text, err := encode(value, suffix)
	if err != nil {
		return err
	}
	if size := int64(cap(text)); size > smallReplyBytes {
		release, ok := m.replies.TryReserve(size)
		if !ok { // Wait without the text, and encode it again afterwards.
			if release, err = m.replies.Reserve(context.Background(), size); err != nil {
				return err
			}
			text, _ = encode(value, suffix) // It has succeeded once.
		}
		defer release()
	}
	_, err = w.Write(text)
	return err
}

// encode returns value as JSON, followed by suffix.
func encode(value any, suffix string) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return nil, err
	}
	return append(bytes.TrimSuffix(text.Bytes(), []byte("\n")), suffix...), nil
}
