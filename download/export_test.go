package download

// Storage and FetchFile let a test put a failing disk under a download.
type Storage = storage

var FetchFile = fetchFile
