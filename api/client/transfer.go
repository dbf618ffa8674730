package client

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/url"

	"stowage.dev/stowage/api"
)

// ImportVolume starts creating a volume from a path on the appliance. See [Client.WaitForJob].
func (c *Client) ImportVolume(ctx context.Context, request api.ImportVolume) (api.Job, error) {
	return call[api.Job](ctx, c, http.MethodPost, route{"imports"}, nil, &request)
}

// UploadVolume creates a volume from what send writes, and returns the job once that has succeeded. If send fails, no
// volume is created. The send function may still be running after a failure, and its next write then fails.
func (c *Client) UploadVolume(
	ctx context.Context, request api.UploadVolume, send func(io.Writer) error,
) (job api.Job, _ error) {
	reader, writer := io.Pipe()
	defer reader.Close()
	parts := multipart.NewWriter(writer)
	upload, err := c.newRequest(ctx, http.MethodPost, route{"uploads"}, nil, reader)
	if err != nil {
		return job, err
	}
	upload.Header.Set("Content-Type", parts.FormDataContentType())
	go func() { _ = writer.CloseWithError(writeUpload(parts, request, send)) }()
	response, err := c.do(upload)
	if err != nil {
		return job, err
	}
	defer response.Body.Close()
	if err := json.NewDecoder(io.LimitReader(response.Body, maxReplyBytes)).Decode(&job); err != nil {
		return job, fmt.Errorf("reading the reply of %s: %w", c.server, err)
	}
	return job, nil
}

// writeUpload leaves out the closing boundary after a failure, so that the appliance knows the data to be incomplete.
func writeUpload(parts *multipart.Writer, request api.UploadVolume, send func(io.Writer) error) error {
	part, err := parts.CreateFormField(api.UploadRequestPart)
	if err == nil {
		err = json.NewEncoder(part).Encode(request)
	}
	if err == nil {
		part, err = parts.CreateFormFile(api.UploadDataPart, api.UploadDataPart)
	}
	if err == nil && send != nil {
		err = send(part)
	}
	if err != nil {
		return err
	}
	return parts.Close()
}

// ExportVolume writes a disk to w as a raw image, or a file volume as a tar archive, as it was at one instant. After an
// error, what has been written is incomplete.
func (c *Client) ExportVolume(ctx context.Context, volume string, options api.ExportOptions, w io.Writer) error {
	query := url.Values{}
	if options.Snapshot != "" {
		query.Set("snapshot", options.Snapshot)
	}
	if options.Sparse {
		query.Set("sparse", "true")
	}
	return c.download(ctx, route{"volumes", volume, "export"}, query, w)
}
