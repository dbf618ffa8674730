package main

import (
	"crypto/rand"
	"log"
	"net/url"
	"path"
	"strconv"
	"strings"
	"sync"
	"time"

	nfs "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"

	"stowage.dev/stowage/test/nfsclient"
)

// mount connects to the folder that holds a target's file.
func mount(t target) (*nfsclient.Client, nfsclient.Handle) {
	address := must(url.Parse(t.url))
	client := must(nfsclient.Connect(nfsclient.Options{Address: address.Host, Owner: rand.Text(), Minor: 1}))
	var dir nfsclient.Handle
	for name := range strings.SplitSeq(path.Dir(address.Path)[1:], "/") {
		dir = must(client.Lookup(dir, name))
	}
	return client, dir
}

// metadata measures small files, with each client waiting for each answer in a folder of its own.
func (b *bench) metadata() {
	if !b.only.MatchString("metadata") {
		return
	}
	for _, clients := range []int{1, 16} {
		b.rows(b.servers, func(s server) map[string]result { return smallFiles(s, clients, 400/min(clients, 4)) })
	}
}

type worker struct {
	*nfsclient.Client
	dir nfsclient.Handle
}

func smallFiles(s server, clients, files int) map[string]result {
	workers := make([]worker, clients)
	for i := range workers {
		client, root := mount(s.targets[0])
		defer func() { check(client.Stop()) }()
		workers[i] = worker{client, must(client.Mkdir(root, rand.Text()))}
	}
	results := map[string]result{}
	phase := func(name string, do func(w worker, file string)) {
		start := time.Now()
		var all sync.WaitGroup
		for _, w := range workers {
			all.Go(func() {
				for i := range files {
					do(w, strconv.Itoa(i))
				}
			})
		}
		all.Wait()
		results["metadata-"+strconv.Itoa(clients)+"-"+name] = result{perSecond: float64(clients*files) / time.Since(start).Seconds()}
	}
	content := make([]byte, 1024)
	phase("create", func(w worker, file string) {
		opened := must(w.Create(w.dir, file))
		must(w.Write(opened, 0, content, nfs.FILE_SYNC4))
		check(w.Close(opened))
	})
	phase("stat", func(w worker, file string) { must(w.Number(must(w.Lookup(w.dir, file)), nfs.FATTR4_SIZE)) })
	phase("list", func(w worker, _ string) {
		if names := must(w.List(w.dir)); len(names) != files {
			log.Panicf("%s lists %d of %d files", s.name, len(names), files)
		}
	})
	phase("list-with-attributes", func(w worker, _ string) {
		// What Linux asks for on behalf of `ls -l`. One reply holds them all.
		check(w.On(w.dir, &nfs.NfsArgop4_OP_READDIR{Opreaddir: nfs.Readdir4args{
			Dircount: 128 << 10, Maxcount: 128 << 10, AttrRequest: nfsclient.Bitmap(nfs.FATTR4_TYPE, nfs.FATTR4_CHANGE,
				nfs.FATTR4_SIZE, nfs.FATTR4_FILEHANDLE, nfs.FATTR4_FILEID, nfs.FATTR4_MODE, nfs.FATTR4_NUMLINKS,
				nfs.FATTR4_OWNER, nfs.FATTR4_OWNER_GROUP, nfs.FATTR4_SPACE_USED, nfs.FATTR4_TIME_MODIFY),
		}}))
	})
	phase("rename", func(w worker, file string) { check(w.Rename(w.dir, file, w.dir, file+".new")) })
	phase("remove", func(w worker, file string) { check(w.Remove(w.dir, file+".new")) })
	return results
}
