# Fails if a script under the given folder does not parse, or uses syntax that is newer than the
# PowerShell 5.1 of Windows. Prints the names of the functions that each defines.
param([string] $Folder)
$ErrorActionPreference = 'Stop'
$newer = 'AndAnd', 'OrOr', 'QuestionMark', 'QuestionQuestion', 'QuestionQuestionEquals', 'QuestionDot'
foreach ($file in Get-ChildItem -LiteralPath $Folder -Recurse -Filter *.ps1) {
    $tokens = $errors = $null
    $tree = [Management.Automation.Language.Parser]::ParseFile($file.FullName, [ref] $tokens, [ref] $errors)
    if ($errors) { throw "$($file.Name): $errors" }
    if ($tokens | Where-Object Kind -in $newer) { throw "$($file.Name) needs PowerShell 7" }
    $functions = $tree.FindAll({ $args[0] -is [Management.Automation.Language.FunctionDefinitionAst] }, $false)
    "$($file.Name): $($functions.Name)"
}
