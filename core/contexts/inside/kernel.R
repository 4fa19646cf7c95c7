# Runs in a sandbox, and keeps an R context's state. protocol.h gives the protocol. Its names are apart from the cells'.
local(envir = new.env(parent = baseenv()), {
  PIECE <- 3900
  INTERRUPTED <- 130
  DIGITS <- c(LETTERS, letters, 0:9, "+", "/")

  unlink(dirname(commandArgs(trailingOnly = TRUE)[1]), recursive = TRUE)
  requests <- file("/dev/fd/3", "rb", raw = TRUE)
  # Connections of their own, since a cell may divert the usual ones with sink().
  streams <- list(file("/dev/stdout", "ab", raw = TRUE), file("/dev/stderr", "ab", raw = TRUE))
  plots <- tempfile("plots")
  devices <- 0
  mark <- ""

  say <- function(stream, text) {
    writeLines(paste0(mark, text), streams[[stream]], useBytes = TRUE)
    flush(streams[[stream]])
  }

  quote_text <- function(text) {
    points <- utf8ToInt(iconv(enc2utf8(paste(text, collapse = "\n")), "UTF-8", "UTF-8", sub = "byte"))
    parts <- intToUtf8(points, multiple = TRUE)
    escaped <- points < 32 | points > 126 | points %in% c(34, 92)
    parts[escaped] <- sprintf("\\u%04x", points[escaped])
    pairs <- points > 0xFFFF
    parts[pairs] <- sprintf("\\u%04x\\u%04x", 0xD7C0 + points[pairs] %/% 1024, 0xDC00 + points[pairs] %% 1024)
    paste0('"', paste(parts, collapse = ""), '"')
  }

  send <- function(kind, ...) {
    formats <- list(...)
    flush(stdout())
    say(1, paste0("{", kind))
    for (name in names(formats)) {
      text <- quote_text(formats[[name]])
      for (at in seq(1, nchar(text), by = PIECE)) say(1, paste0("+", substr(text, at, at + PIECE - 1)))
      say(1, paste0("=", name))
    }
    say(1, "}")
  }

  base64 <- function(bytes) {
    padding <- -length(bytes) %% 3
    groups <- colSums(matrix(c(as.integer(bytes), integer(padding)), nrow = 3) * 256^(2:0))
    digits <- DIGITS[rbind(groups %/% 64^3, groups %/% 64^2 %% 64, groups %/% 64 %% 64, groups %% 64) + 1]
    digits[length(digits) + 1 - seq_len(padding)] <- "="
    paste(digits, collapse = "")
  }

  # For plots that name no device of their own.
  open_device <- function(...) {
    dir.create(plots, showWarnings = FALSE)
    devices <<- devices + 1
    grDevices::png(file.path(plots, sprintf("%06d-%%06d.png", devices)), width = 840, height = 600, res = 110)
    own_devices <<- c(own_devices, grDevices::dev.cur())
  }
  own_devices <- integer()

  send_plots <- function() {
    for (device in intersect(own_devices, grDevices::dev.list())) grDevices::dev.off(device)
    own_devices <<- integer()
    for (path in list.files(plots, full.names = TRUE)) {
      bytes <- readBin(path, "raw", file.size(path))
      unlink(path)
      if (length(bytes)) send("display", png = base64(bytes))
    }
  }

  field <- function() {
    size <- readLines(requests, 1)
    if (!length(size)) quit(save = "no")
    text <- rawToChar(readBin(requests, "raw", as.integer(size)))
    Encoding(text) <- "UTF-8"
    text
  }

  # As at R's prompt, each value that is not invisible is shown.
  run <- function(code, directory) {
    if (nzchar(directory)) setwd(directory)
    expressions <- parse(text = code, keep.source = FALSE, encoding = "UTF-8")
    for (index in seq_along(expressions)) {
      result <- withVisible(eval(expressions[[index]], globalenv()))
      if (!result$visible) next
      # From the cells' own scope, where their print methods are.
      text <- utils::capture.output(eval(quote(print(x)), list(x = result$value), globalenv()))
      if (length(text)) send(if (index == length(expressions)) "last" else "display", text = text)
    }
    0
  }

  report <- function(error) {
    value <- conditionMessage(error)
    call <- conditionCall(error)
    is_own <- is.null(call) || identical(call, quote(eval(expressions[[index]], globalenv())))
    place <- if (is_own) "" else paste(" in", deparse(call)[1])
    send("error", name = class(error)[1], value = value, traceback = paste0("Error", place, ": ", value, "\n"))
    1
  }

  report_interrupt <- function(...) {
    send("error", name = "interrupt", value = "", traceback = "")
    INTERRUPTED
  }

  serve <- function() {
    mark <<- field()
    code <- field()
    directory <- field()
    given <- list()
    repeat {
      entry <- field()
      if (!nzchar(entry)) break
      given[[sub("=.*", "", entry)]] <- sub("^[^=]*=", "", entry)
    }
    before <- if (length(given)) Sys.getenv(names(given), unset = NA, names = TRUE)
    if (length(given)) do.call(Sys.setenv, given)
    # An interrupt that came too late for the last cell must not end this one.
    tryCatch(allowInterrupts(Sys.sleep(0)), interrupt = identity)
    say(1, "<")
    say(2, "<")
    status <- tryCatch(allowInterrupts(run(code, directory)), error = report, interrupt = report_interrupt)
    send_plots()
    if (length(given)) Sys.unsetenv(names(given))
    if (any(!is.na(before))) do.call(Sys.setenv, as.list(before[!is.na(before)]))
    flush(stdout())
    say(1, paste0(">", status))
    say(2, paste0(">", status))
  }

  options(device = open_device, warn = 1)
  suspendInterrupts(repeat serve())
})
