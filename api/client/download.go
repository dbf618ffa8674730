package client

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"stowage.dev/stowage/api"
)

// download copies a reply to w, and fails unless the reply's trailer says that it is complete.
func (c *Client) download(ctx context.Context, path route, query url.Values, w io.Writer) error {
	request, err := c.newRequest(ctx, http.MethodGet, path, query, nil)
	if err != nil {
		return err
	}
	request.Header.Set("TE", "trailers")
	response, err := c.do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if _, err := io.Copy(w, response.Body); err != nil {
		return fmt.Errorf("the download is incomplete: %w", err)
	}
	if outcome := response.Trailer.Get(api.OutcomeTrailer); outcome != api.OutcomeComplete {
		return fmt.Errorf("the download is incomplete: %s",
			cmp.Or(outcome, "its last part is missing; a proxy must pass HTTP trailers on"))
	}
	return nil
}
