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

-- A derivation shows each function's source, so nbdev's summary above it would say it twice.
function Blocks(blocks)
  local folder = quarto.doc.input_file:match("([^/\\]+)[/\\][^/\\]+$")
  if folder ~= "methods" and folder ~= "rivals" and folder ~= "auto" then return nil end
  for i = #blocks - 2, 1, -1 do
    if blocks[i].t == "Header" and blocks[i].level == 3 and blocks[i + 1].t == "CodeBlock" then
      blocks:remove(i + 2)
      blocks:remove(i + 1)
    end
  end
  return blocks
end
