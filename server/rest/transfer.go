package rest

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"reflect"
	"sync"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humagin"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
)

// maxUploadRequestBytes is so small that the request, which has at most maxBodyTokens tokens, needs no reservation.
const maxUploadRequestBytes = maxBodyTokens

// uploadLinger is how long the rest of a refused upload is read.
const uploadLinger = 2 * time.Second

type exportRequest struct {
	Volume string `path:"volume" doc:"A volume's name or ID."`
	api.ExportOptions
}

func (e *handler) transferRoutes() {
	register(e, route{id: "ImportVolume", pattern: "POST /imports", action: auth.ImportPath,
		status:  http.StatusAccepted,
		summary: "Start creating a volume from an image, a tar archive or a directory on the appliance"},
		func(ctx context.Context, in *body[api.ImportVolume]) (api.Job, error) {
			return e.Transfers.Import(ctx, in.Body)
		})
	upload := e.operation(route{id: "UploadVolume", pattern: "POST /uploads", action: auth.CreateVolume, binary: true,
		summary: "Create a volume from an image or a tar archive, sent as multipart/form-data after its request"})
	upload.Responses = map[string]*huma.Response{"200": {Description: "OK", Content: map[string]*huma.MediaType{
		"application/json": {Schema: e.api.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[api.Job](), true, "")},
	}}}
	huma.Register(e.api, upload, func(context.Context, *none) (*huma.StreamResponse, error) {
		return &huma.StreamResponse{Body: e.receiveUpload}, nil
	})
	huma.Register(e.api, e.operation(route{id: "ExportVolume", pattern: "GET /volumes/{volume}/export",
		action: auth.ExportVolume, summary: "Download a disk as a raw image, or a file volume as a tar archive"}),
		func(_ context.Context, in *exportRequest) (*huma.StreamResponse, error) {
			return &huma.StreamResponse{Body: func(call huma.Context) {
				e.sendDownload(call, func(ctx context.Context, out io.Writer) error {
					return e.Transfers.Export(ctx, in.Volume, in.ExportOptions, out)
				})
			}}, nil
		})
}

// receiveUpload has no time limit as long as the client sends.
func (e *handler) receiveUpload(call huma.Context) {
	c := humagin.Unwrap(call)
	ctx := peerOf(call.Context()).Context(c.Request.Context())
	AllowLongReply(c.Writer)
	body := &uploadBody{ReadCloser: c.Request.Body, control: http.NewResponseController(c.Writer)}
	request := *c.Request
	request.Body = body
	job, err := e.readUpload(ctx, &request)
	c.Header("Connection", "close") // An interrupted read ends the connection's context.
	if err == nil {
		body.end()
		c.JSON(http.StatusOK, job)
		return
	}
	refusal := e.toProblem(ctx, err)
	body.end()
	writeProblem(c, refusal)
	c.Writer.Flush()
	// Closing the connection at once could make a client that is still sending miss the reply.
	_ = body.control.SetReadDeadline(time.Now().Add(uploadLinger))
	_, _ = io.Copy(io.Discard, c.Request.Body)
}

func (e *handler) readUpload(ctx context.Context, request *http.Request) (api.Job, error) {
	malformed := api.Errorf(api.CodeInvalid, "an upload is multipart/form-data with the parts %q and %q, in that order",
		api.UploadRequestPart, api.UploadDataPart)
	parts, err := request.MultipartReader()
	if err != nil {
		return api.Job{}, malformed
	}
	part, err := parts.NextRawPart()
	if err != nil || part.FormName() != api.UploadRequestPart {
		return api.Job{}, malformed
	}
	var upload api.UploadVolume
	limited := &io.LimitedReader{R: part, N: maxUploadRequestBytes}
	decoder := json.NewDecoder(limited)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&upload); err != nil && limited.N == 0 {
		return api.Job{}, api.Errorf(api.CodeTooLarge, "the upload's request is over %s; add some of the volume's "+
			"grants or labels afterwards", api.FormatSize(maxUploadRequestBytes))
	} else if err != nil {
		return api.Job{}, api.Errorf(api.CodeInvalid, "the upload's request is not valid: %.200v", err)
	}
	if part, err = parts.NextRawPart(); err != nil || part.FormName() != api.UploadDataPart {
		return api.Job{}, malformed
	}
	return e.Transfers.Upload(ctx, upload, part)
}

// uploadBody gives each read of a request's body its own deadline.
type uploadBody struct {
	io.ReadCloser
	control *http.ResponseController

	mu    sync.Mutex // Guards the rest. No read is done under it.
	ended bool
	reads sync.WaitGroup
}

func (b *uploadBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	if b.ended {
		b.mu.Unlock()
		return 0, http.ErrBodyReadAfterClose
	}
	b.reads.Add(1)
	_ = b.control.SetReadDeadline(time.Now().Add(transferStallTimeout)) // Then Read fails too.
	b.mu.Unlock()
	defer b.reads.Done()
	return b.ReadCloser.Read(p)
}

// end interrupts a read that is waiting, since none may outlive the call.
func (b *uploadBody) end() {
	b.mu.Lock()
	b.ended = true
	_ = b.control.SetReadDeadline(time.Now())
	b.mu.Unlock()
	b.reads.Wait()
}
