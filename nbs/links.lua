-- Keeps every link alive while the project has no public address.
function Link(link)
  local target = link.target
  if target:match("^%a+://") then return nil end
  if target:match("^/?blob/") then return {} end -- nbdev's links to the source repository
  if quarto.doc.is_format("gfm") then -- The README, which lies one folder above the notebooks
    if not target:match("%.ipynb$") then return link.content end
    link.target = "nbs/" .. target
    return link
  end
end
