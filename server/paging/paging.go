// Package paging cuts a list that lives in memory into the pages of the API.
package paging

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"math"
	"slices"
	"strings"

	"stowage.dev/stowage/api"
)

// cursorMark starts each cursor, so that text which only happens to be base64 is not taken for one.
const cursorMark = "after "

// Of returns one page of items, in the order of their keys. Each key must be unique and not empty.
func Of[Item, View any](
	items []Item, paging api.Paging, key func(Item) string, view func(Item) View,
) (api.Page[View], error) {
	page := api.Page[View]{Items: []View{}}
	size, err := paging.Size()
	if err != nil {
		return page, err
	}
	text, err := base64.RawURLEncoding.DecodeString(paging.Cursor)
	after, marked := strings.CutPrefix(string(text), cursorMark)
	if paging.Cursor != "" && (err != nil || !marked) {
		return page, api.BadCursor()
	}
	if paging.WithTotal {
		page.Total = len(items)
	}
	type keyed struct {
		key  string
		item Item
	}
	var rest []keyed
	for _, item := range items {
		if k := key(item); k > after {
			rest = append(rest, keyed{k, item})
		}
	}
	slices.SortFunc(rest, func(a, b keyed) int { return cmp.Compare(a.key, b.key) })
	if len(rest) > size {
		rest = rest[:size]
		page.NextCursor = base64.RawURLEncoding.EncodeToString([]byte(cursorMark + rest[size-1].key))
	}
	for _, entry := range rest {
		page.Items = append(page.Items, view(entry.item))
	}
	return page, nil
}

// ByAmount returns a key for [Of] that orders items by an amount, and those with equal amounts by a unique text.
func ByAmount(amount int64, largestFirst bool, unique string) string {
	if largestFirst {
		amount = math.MaxInt64 - amount
	}
	return fmt.Sprintf("%019d %s", amount, unique)
}
