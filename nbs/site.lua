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

-- Once the project is on GitHub, a page with code opens in Colab. nbdev.yml has the address.
function Pandoc(doc)
  if not quarto.doc.is_format("html") then return nil end
  local root, has_code = quarto.project.directory, false
  local file = assert(io.open(pandoc.path.join({ root, "nbdev.yml" })))
  local settings = file:read("a")
  file:close()
  local repo = settings:match('repo%-url: "https://github%.com/(.-)"')
  doc:walk({ Div = function(div) has_code = has_code or div.classes:includes("cell") end })
  if not (repo and has_code) then return nil end
  local page = pandoc.path.make_relative(quarto.doc.input_file, root):gsub("\\", "/")
  local branch = settings:match("repo%-branch: (%S+)")
  local url = ("https://colab.research.google.com/github/%s/blob/%s/nbs/%s"):format(repo, branch, page)
  doc.blocks:insert(1, pandoc.Para(pandoc.Link("Open in Colab", url, "", { class = "colab" })))
  return doc
end
