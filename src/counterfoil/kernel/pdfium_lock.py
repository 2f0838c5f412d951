"""PDFium is not safe on two threads, even for different files. Whatever calls it holds this lock."""

import threading

PDFIUM = threading.Lock()
