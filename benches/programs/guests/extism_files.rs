use extism_pdk::{FnResult, plugin_fn};

const GRANTED_DIRECTORY: wasi::Fd = 3;

/// The calls that `std::fs::read_to_string` makes under WASI, less its last, empty read.
#[plugin_fn]
pub fn size_of(name: String) -> FnResult<i64> {
    // SAFETY: each buffer outlives the call that it is given to, and the descriptor is not used once closed.
    let content = unsafe {
        let file = wasi::path_open(GRANTED_DIRECTORY, 0, &name, 0, wasi::RIGHTS_FD_READ, 0, 0)?;
        let mut content = vec![0; wasi::fd_filestat_get(file)?.size as usize];
        let mut filled = 0;
        while filled < content.len() {
            let rest = &mut content[filled..];
            filled += wasi::fd_read(file, &[wasi::Iovec { buf: rest.as_mut_ptr(), buf_len: rest.len() }])?;
        }
        wasi::fd_close(file)?;
        content
    };
    Ok(String::from_utf8(content)?.len() as i64)
}
