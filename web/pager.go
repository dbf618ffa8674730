package web

import (
	"net/url"
	"strconv"

	"stowage.dev/stowage/api"
)

// A cursor leads only forwards, so a list's address also holds the page's number and the cursors of the pages before.
const (
	cursorParameter  = "cursor"
	earlierParameter = "earlier"
	numberParameter  = "page"
	// maxEarlierPages keeps an address short enough for a reverse proxy.
	maxEarlierPages = 20
)

func (v *visit) paging() api.Paging {
	return api.Paging{Limit: rowsPerPage, Cursor: v.FormValue(cursorParameter), WithTotal: true}
}

// pager holds a page's place in a list, and the links to its neighbours. A link is empty if there is no such page.
type pager struct {
	From, To, Total       int64
	First, Previous, Next string
}

// firstPageQuery returns the parameters of the page's address, without its place in the list.
func (f frame) firstPageQuery() url.Values {
	query := f.url.Query()
	for _, key := range []string{cursorParameter, earlierParameter, numberParameter} {
		query.Del(key)
	}
	return query
}

func (f frame) withQuery(query url.Values) string {
	return (&url.URL{Path: f.url.Path, RawQuery: query.Encode()}).String()
}

// Pager returns the pager of a page that shows some rows of a total.
func (f frame) Pager(rows, total int, nextCursor string) pager {
	link := func(number int, cursor string, earlier []string) string {
		query := f.firstPageQuery()
		if cursor != "" {
			query.Set(cursorParameter, cursor)
			query.Set(numberParameter, strconv.Itoa(number))
			query[earlierParameter] = earlier[max(0, len(earlier)-maxEarlierPages):]
		}
		return f.withQuery(query)
	}
	cursor, earlier := f.Query(cursorParameter), f.url.Query()[earlierParameter]
	number := 1
	var p pager
	if cursor != "" {
		number, _ = strconv.Atoi(f.Query(numberParameter))
		number, p.First = max(number, 2), link(1, "", nil)
		if last := len(earlier) - 1; last >= 0 {
			p.Previous = link(number-1, earlier[last], earlier[:last])
		}
	}
	if nextCursor != "" {
		p.Next = link(number+1, nextCursor, append(earlier, cursor))
	}
	before := int64(number-1) * rowsPerPage
	p.From, p.To, p.Total = before+1, before+int64(rows), int64(total)
	return p
}
