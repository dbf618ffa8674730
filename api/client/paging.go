package client

import (
	"fmt"
	"net/url"
	"strconv"

	"stowage.dev/stowage/api"
)

// All gathers every page of a list:
//
//	pools, err := client.All(func(p api.Paging) (api.Page[api.Pool], error) { return c.Pools(ctx, p) })
func All[T any](page func(api.Paging) (api.Page[T], error)) ([]T, error) {
	items := []T{}
	paging := api.Paging{Limit: api.MaxPageSize}
	for {
		next, err := page(paging)
		if err != nil {
			return nil, err
		}
		items = append(items, next.Items...)
		switch next.NextCursor {
		case "":
			return items, nil
		case paging.Cursor:
			return nil, fmt.Errorf("the list does not advance past cursor %q", paging.Cursor)
		}
		paging.Cursor = next.NextCursor
	}
}

// listQuery joins paging with the filters that are set.
func listQuery(paging api.Paging, filters map[string]string) url.Values {
	query := url.Values{}
	if paging.Limit != 0 {
		query.Set("limit", strconv.Itoa(paging.Limit))
	}
	if paging.Cursor != "" {
		query.Set("cursor", paging.Cursor)
	}
	for key, value := range filters {
		if value != "" {
			query.Set(key, value)
		}
	}
	return query
}
