package main

import (
	"crypto/rand"
	"errors"
	"log"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	nfs "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"

	"stowage.dev/stowage/test/nfsclient"
)

// mount connects to the directory that holds a target's file.
func mount(t target) (*nfsclient.Client, nfsclient.Handle) {
	address := must(url.Parse(t.url))
	client := must(nfsclient.Connect(nfsclient.Options{Address: address.Host, Owner: rand.Text(), Minor: 1}))
	var dir nfsclient.Handle
	for name := range strings.SplitSeq(path.Dir(address.Path)[1:], "/") {
		dir = must(client.Lookup(dir, name))
	}
	return client, dir
}

// syncedPeer names Ganesha with the syncs that it omits, which this program then makes on its behalf.
const syncedPeer = "ganesha-synced"

// metadata measures operations on small files. Each client has a directory of its own, and one request in flight.
func (b *bench) metadata() {
	if !b.only.MatchString("metadata") {
		return
	}
	stowage, synced, unsynced := b.servers[0], b.servers[1], b.servers[1]
	synced.name, unsynced.informational = syncedPeer, true
	b.ratios = nil
	defer b.printMean()
	for _, clients := range []int{1, 16} {
		b.rows([]server{stowage, synced, unsynced}, func(s server) map[string]result {
			return b.smallFiles(s, clients, 400/min(clients, 4))
		})
	}
}

type worker struct {
	*nfsclient.Client
	dir       nfsclient.Handle
	localPath string // The local path of dir, if the worker must sync on the server's behalf.
}

// syncFor syncs files in the worker's directory, as Stowage does before it answers.
func (w worker) syncFor(names ...string) {
	if w.localPath == "" {
		return
	}
	for _, name := range names {
		file := must(os.Open(filepath.Join(w.localPath, name)))
		check(errors.Join(file.Sync(), file.Close()))
	}
}

func (b *bench) smallFiles(s server, clients, files int) map[string]result {
	workers := make([]worker, clients)
	for i := range workers {
		client, root := mount(s.targets[0])
		defer func() { check(client.Stop()) }()
		name := rand.Text()
		workers[i] = worker{Client: client, dir: must(client.Mkdir(root, name))}
		if s.name == syncedPeer {
			workers[i].localPath = filepath.Join(filepath.Dir(s.targets[0].file), name)
		}
	}
	results := map[string]result{}
	// phase visits each file once, and then repeats until the given time has passed.
	phase := func(name string, seconds float64, do func(w worker, file string)) {
		start := time.Now()
		var calls atomic.Int64
		var all sync.WaitGroup
		for _, w := range workers {
			all.Go(func() {
				for i := 0; i < files || time.Since(start).Seconds() < seconds; i++ {
					do(w, strconv.Itoa(i%files))
					calls.Add(1)
				}
			})
		}
		all.Wait()
		results["metadata-"+strconv.Itoa(clients)+"-"+name] = result{
			perSecond: float64(calls.Load()) / time.Since(start).Seconds(),
		}
	}
	content := make([]byte, 1024)
	phase("create", 0, func(w worker, file string) {
		opened := must(w.Create(w.dir, file))
		w.syncFor(file, ".")
		must(w.Write(opened, 0, content, nfs.FILE_SYNC4))
		check(w.Close(opened))
	})
	phase("stat", b.seconds/4, func(w worker, file string) {
		must(w.Number(must(w.Lookup(w.dir, file)), nfs.FATTR4_SIZE))
	})
	phase("list", b.seconds/4, func(w worker, _ string) {
		if names := must(w.List(w.dir)); len(names) != files {
			log.Panicf("%s lists %d of %d files", s.name, len(names), files)
		}
	})
	phase("list-with-attributes", b.seconds/4, func(w worker, _ string) {
		// These are the attributes that Linux requests for `ls -l`. One reply holds all the entries.
		check(w.On(w.dir, &nfs.NfsArgop4_OP_READDIR{Opreaddir: nfs.Readdir4args{
			Dircount: 128 << 10, Maxcount: 128 << 10, AttrRequest: nfsclient.Bitmap(nfs.FATTR4_TYPE, nfs.FATTR4_CHANGE,
				nfs.FATTR4_SIZE, nfs.FATTR4_FILEHANDLE, nfs.FATTR4_FILEID, nfs.FATTR4_MODE, nfs.FATTR4_NUMLINKS,
				nfs.FATTR4_OWNER, nfs.FATTR4_OWNER_GROUP, nfs.FATTR4_SPACE_USED, nfs.FATTR4_TIME_MODIFY),
		}}))
	})
	phase("rename", 0, func(w worker, file string) {
		check(w.Rename(w.dir, file, w.dir, file+".new"))
		w.syncFor(".")
	})
	phase("remove", 0, func(w worker, file string) {
		check(w.Remove(w.dir, file+".new"))
		w.syncFor(".")
	})
	return results
}
