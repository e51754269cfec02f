//! Sizes on the command line.

/// A number with an optional `K`, `M` or `G`, which are powers of 1024.
pub(crate) fn parse(text: &str) -> Result<usize, String> {
    let suffixes = [(['K', 'k'], 1 << 10), (['M', 'm'], 1 << 20), (['G', 'g'], 1 << 30)];
    let scaled =
        suffixes.into_iter().find_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)));
    let (digits, unit) = scaled.unwrap_or((text, 1));
    let size = digits.parse::<usize>().ok().and_then(|number| number.checked_mul(unit));
    size.ok_or_else(|| "expected a size such as 4096, 64K, 16M or 1G".to_owned())
}
