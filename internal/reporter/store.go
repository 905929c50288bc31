package reporter

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/sirupsen/logrus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// A store holds what strip keeps of each watched object. Unlike an informer's, it also takes the answers
// to our own writes, so that a watch which lags does not make the reporter write twice.
type store[Full runtime.Object, Kept metav1.Object] struct {
	strip func(Full) Kept

	mu      sync.Mutex
	objects map[types.UID]Kept // guarded by mu; nil until the first list
}

// follow keeps the store current until ctx ends. The reflector retries with back-off.
func (s *store[Full, Kept]) follow(ctx context.Context, c client, resource string, selector fields.Selector, log logrus.FieldLogger) {
	source := cache.NewListWatchFromClient(c.rest, resource, metav1.NamespaceAll, selector)
	startWatch := source.WatchFuncWithContext
	// The reflector is silent about a refused connection, which is what a wrong address looks like.
	source.WatchFuncWithContext = func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
		w, err := startWatch(ctx, options)
		if isOutage(err) && ctx.Err() == nil {
			log.WithError(err).Warnf("cannot watch %s; will try again", resource)
		}
		return w, err
	}
	var example Full
	cache.NewReflectorWithOptions(source, example, s, cache.ReflectorOptions{Name: resource}).RunWithContext(ctx)
}

// list returns the objects, which nobody changes. It is empty until the API server has answered.
func (s *store[Full, Kept]) list() []Kept {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.objects))
}

// noteWritten takes the answer to a write, unless the object has gone since. It returns what is kept of it.
func (s *store[Full, Kept]) noteWritten(full Full) Kept {
	kept := s.strip(full)
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, exists := s.objects[kept.GetUID()]; exists {
		s.putIfNewer(kept)
	}
	return kept
}

// putIfNewer needs mu.
func (s *store[Full, Kept]) putIfNewer(kept Kept) {
	if old, exists := s.objects[kept.GetUID()]; exists {
		order, err := resourceversion.CompareResourceVersion(kept.GetResourceVersion(), old.GetResourceVersion())
		if err == nil && order < 0 {
			return
		}
	}
	s.objects[kept.GetUID()] = kept
}

// keptOf takes an object from the reflector, which has stripped those of a streamed list already.
func (s *store[Full, Kept]) keptOf(object any) Kept {
	if full, ok := object.(Full); ok {
		return s.strip(full)
	}
	return object.(Kept)
}

// The other methods are the reflector's.

func (s *store[Full, Kept]) Transformer() cache.TransformFunc {
	return func(object any) (any, error) { return s.keptOf(object), nil }
}

func (s *store[Full, Kept]) Replace(objects []any, _ string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.objects = map[types.UID]Kept{}
	for _, object := range objects {
		s.putIfNewer(s.keptOf(object))
	}
	return nil
}

func (s *store[Full, Kept]) Add(object any) error { return s.Update(object) }

func (s *store[Full, Kept]) Update(object any) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.putIfNewer(s.keptOf(object))
	return nil
}

func (s *store[Full, Kept]) Delete(object any) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.objects, s.keptOf(object).GetUID())
	return nil
}

func (s *store[Full, Kept]) Resync() error { return nil }
