// The other side of differential.rs: a client-go shared informer that prints its handler's calls as lines of JSON.
//
// It reads one command per line, echoes it when it is done, and exits at the end of its input:
//
//	hold     makes lists wait
//	release  lets them go on
//	dump     prints every cached object
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"log"
	"os"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
)

var (
	resource = flag.String("resource", "", "the collection, as group/version/plural")
	selector = flag.String("selector", "", "a label selector")

	output, lists sync.Mutex
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func emit(line map[string]any) {
	output.Lock()
	defer output.Unlock()
	must(os.Stdout.Write(append(must(json.Marshal(line)), '\n')))
}

func emitCall(event string, old any, object any, initial bool) {
	tombstone, unknown := object.(cache.DeletedFinalStateUnknown)
	if unknown {
		object = tombstone.Obj
	}
	emit(map[string]any{"event": event, "key": must(cache.MetaNamespaceKeyFunc(object)),
		"old": old, "object": object, "initial": initial, "finalStateUnknown": unknown})
}

func newInformer() cache.SharedInformer {
	parts := strings.Split(*resource, "/")
	if len(parts) != 3 {
		log.Fatalf("--resource is %q, not group/version/plural", *resource)
	}
	config := must(clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG")))
	collection := schema.GroupVersionResource{Group: parts[0], Version: parts[1], Resource: parts[2]}
	client := must(dynamic.NewForConfig(config)).Resource(collection)
	source := &cache.ListWatch{
		ListFunc: func(options metav1.ListOptions) (runtime.Object, error) {
			emit(map[string]any{"event": "listing"})
			lists.Lock()
			defer lists.Unlock()
			options.LabelSelector = *selector
			return client.List(context.Background(), options)
		},
		WatchFunc: func(options metav1.ListOptions) (watch.Interface, error) {
			options.LabelSelector = *selector
			return client.Watch(context.Background(), options)
		},
	}
	return cache.NewSharedInformer(source, &unstructured.Unstructured{}, 0)
}

func main() {
	flag.Parse()
	informer := newInformer()
	registration := must(informer.AddEventHandler(cache.ResourceEventHandlerDetailedFuncs{
		AddFunc:    func(object any, initial bool) { emitCall("added", nil, object, initial) },
		UpdateFunc: func(old any, object any) { emitCall("updated", old, object, false) },
		DeleteFunc: func(object any) { emitCall("deleted", nil, object, false) },
	}))
	never := make(chan struct{})
	go informer.Run(never)
	cache.WaitForCacheSync(never, registration.HasSynced)
	emit(map[string]any{"event": "synced"})

	for commands := bufio.NewScanner(os.Stdin); commands.Scan(); {
		switch commands.Text() {
		case "hold":
			lists.Lock()
		case "release":
			lists.Unlock()
		case "dump":
			for _, object := range informer.GetStore().List() {
				emit(map[string]any{"key": must(cache.MetaNamespaceKeyFunc(object)), "object": object})
			}
		default:
			log.Fatalf("there is no command %q", commands.Text())
		}
		emit(map[string]any{"event": commands.Text()})
	}
}
